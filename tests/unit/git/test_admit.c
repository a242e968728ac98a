#include "../unit.h"

#include "git/admit.h"
#include "git/index.h"

static struct arena arena;
static struct git_context context;

/* What the host gets, or null if the task's version is refused whole. */
static const char *admitted(const char *name, const char *base, const char *host, const char *task)
{
    static const strings roots;
    struct blob out;

    context = (struct git_context){&arena, "/nonexistent/.git", &roots, .hash_size = 20};
    struct git_versions versions = {blob_of(base), blob_of(host), blob_of(task)};
    return git_admit(&context, name, versions, &out) < 0 ? NULL : out.data;
}

TEST(a_config_keeps_the_hosts_text_and_changes)
{
    assert_string_equal(
        admitted(
            "config", "[core]\n\tbare = false\n[branch \"a\"]\n\tremote = o\n",
            "\xef\xbb\xbf; mine\r\n[Core] bare = false\r\n[branch \"a\"]\n\tremote = o\n[my]\nx",
            "[core]\nbare = false\nautoCRLF = input\n[branch \"b\\\"\"]\nremote = \"o;\"\n"),
        "\xef\xbb\xbf; mine\r\n[Core] bare = false\r\n\tautoCRLF = input\n[my]\nx\n"
        "[branch \"b\\\"\"]\n\tremote = \"o;\"\n");
    assert_int_equal(context.dropped.count, 0);
    assert_string_equal(admitted("config", "[pull]\nff\n", "[pull]\nff=no\n", "[pull]\nff=only\n"),
                        "[pull]\nff=no\n");
    assert_non_null(strstr(context.dropped.at[0], "the host changed it too"));
}

TEST(a_repository_keeps_its_format)
{
    const char *base = "[core]\nrepositoryformatversion = 1\n";

    assert_string_equal(admitted("config", base, base, ""), base);
    assert_string_equal(admitted("config", base, base, "[core]\nrepositoryformatversion = 0"),
                        base);
}

TEST(each_harmful_setting_is_dropped_beside_its_twin)
{
    static const char *const pairs[][2] = {
        {"[remote \"a\"]\nurl = ext::x", "[remote \"a\"]\nurl = https://[::1]/a%20b"},
        {"[remote \"a\"]\nurl = other://x", "[remote \"a\"]\nurl = git@example.test:a/b.git"},
        {"[remote \"a\"]\nurl = ssh://`x`/a", "[remote \"a\"]\nurl = ../a b"},
        {"[remote \"a\"]\nurl = ssh://-oProxyCommand/a", "[remote \"a\"]\ntagOpt = --no-tags"},
        {"[remote \"--upload-pack=x\"]\nurl = a", "[remote \"a\"]\nfetch = +refs/*:refs/*"},
        {"[branch \"a\"]\nremote = ext::x", "[branch \"a\"]\nremote = ."},
        {"[branch \"a\"]\nmergeOptions = x", "[branch \"a\"]\ndescription = - a\\nb"},
        {"[submodule \"a\"]\nupdate = !x", "[submodule \"a\"]\nupdate = rebase"},
        {"[filter \"lfs\"]\nclean = x", "[filter \"lfs\"]\nclean = git-lfs clean -- %f"},
        {"[core]\nworktree = /tmp", "[core]\nsparseCheckout"},
        {"[extensions]\nobjectFormat = sha256", "[extensions]\nworktreeConfig = true"},
        {"[core]\nrepositoryFormatVersion = 2", "[core]\nrepositoryFormatVersion = 1"},
        {"[commit]\ngpgSign = false", "[user]\nname = A"},
        {"[user]\nname = \"a\r\"", "[user]\nname = a\r\n"},
    };
    const char *base = "[core]\nbare = false\n";

    ARRAY_EACH (pair, pairs) {
        for (int twin = 0; twin < 2; twin++) {
            const char *task = arena_printf(&arena, "%s%s", base, (*pair)[twin]);

            assert_int_equal(strcmp(admitted("config", base, base, task), base) != 0, twin);
            assert_int_equal(context.dropped.count, !twin);
        }
    }
}

TEST(each_harmful_file_is_refused_beside_its_twin)
{
    static const char *const rows[][3] = {
        {"HEAD", "x\n", "ref: refs/heads/a\n"},
        {"HEAD", "ref: refs/../config\n", "0123456789012345678901234567890123456789\n"},
        {"rebase-merge/strategy", "../x\n", "ort\n"},
        {"sequencer/opts", "[options]\nstrategy = x\n", "[options]\nstrategy = ours\n"},
        {"rebase-apply/apply-opt", " '--build-fake-ancestor=/x'\n", " '-C1' '--reject'\n"},
        {"BISECT_START", "--orphan\n", "main\n"},
        {"MERGE_RR", "1\t../x", "1\tx"},
        {"logs/refs/a/config", "[core]\n", ""},
    };

    ARRAY_EACH (row, rows) {
        assert_null(admitted((*row)[0], "", "", (*row)[1]));
        assert_string_equal(admitted((*row)[0], "", "", (*row)[2]), (*row)[2]);
    }
    assert_null(admitted("remotes/a", "", "", "URL: x\n"));
    assert_null(admitted("commondir", "", "", "../..\n"));
}

TEST(a_rebase_keeps_only_the_users_own_commands)
{
    assert_string_equal(admitted("rebase-merge/git-rebase-todo", "exec make\n", "exec make\n",
                                 "pick 1\n x a\nexec make\n\texec b\n\rexec c\n# d\n"),
                        "pick 1\nexec make\n# d\n");
    assert_int_equal(context.dropped.count, 3);
}

TEST(lists_are_merged_line_by_line)
{
    assert_string_equal(admitted("shallow", "a\nb\n", "a\nb\nc\n", "b\nd\n"), "b\nc\nd\n");
}

TEST(no_spelling_of_a_gitdir_is_a_safe_path)
{
    static const char *const unsafe[] = {"",       "/a",       "a/",      "a//b",
                                         "./a",    "a/../b",   ".git",    ".GIT/a",
                                         "a/.git", ".git. /a", "GIT~1/a", ".git\\a"};
    static const char *const safe[] = {"a", ".gitignore", "a/.github/b", "...", "git~12"};

    ARRAY_EACH (path, unsafe)
        assert_false(git_path_is_safe(*path));
    ARRAY_EACH (path, safe)
        assert_true(git_path_is_safe(*path));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_config_keeps_the_hosts_text_and_changes),
        cmocka_unit_test(a_repository_keeps_its_format),
        cmocka_unit_test(each_harmful_setting_is_dropped_beside_its_twin),
        cmocka_unit_test(each_harmful_file_is_refused_beside_its_twin),
        cmocka_unit_test(a_rebase_keeps_only_the_users_own_commands),
        cmocka_unit_test(lists_are_merged_line_by_line),
        cmocka_unit_test(no_spelling_of_a_gitdir_is_a_safe_path),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
