/* `bailey policy init`: a first policy for the project in this folder. */
#include <ctype.h>
#include <unistd.h>

#include "author/mirrors.h"
#include "author/print.h"
#include "author/sensitive.h"
#include "base/text.h"
#include "cli/policy_ask.h"
#include "cli/policy_output.h"
#include "cli/verbs.h"
#include "policy/merge.h"
#include "policy/preset.h"

#define OWN_KERNEL                                                                                 \
    "Regulated data and hostile tenants call for a kernel of their own. This policy is on "        \
    "gVisor, "                                                                                     \
    "which runs anywhere; on a host with KVM, set the level to critical for a microVM."

/* What the flags say beats it. */
static const struct origin chosen = {LAYER_FILE, "init"};

/* Returns the place of the answer in `letters`. An empty line is the first. */
static int ask(const char *question, const char *letters)
{
    char line[256];

    for (;;) {
        fprintf(stderr, "%s [%c] ", question, *letters);
        if (!fgets(line, sizeof(line), stdin))
            return fail(ECANCELED, "the questions were not answered, so nothing is written");
        const char *word = line + strspn(line, " \t"),
                   *at = strchr(letters, tolower((unsigned char)*word));
        if (*word == '\n')
            return 0;
        if (at && *at)
            return (int)(at - letters);
    }
}

static int ask_questions(struct author_options *author)
{
    static const char *const writers[] = {"model", "own", "untrusted"};
    int answer;

    TRY(answer = ask("Who writes the code that will run?\n  1  I do, or people whom I trust\n"
                     "  2  a model\n  3  users whom I do not trust\nYour answer:",
                     "213"));
    author->code = writers[answer];
    TRY(answer = ask("Does it handle regulated data, or run beside hostile tenants? (y/n)", "ny"));
    author->regulated = answer;
    if (author->offline)
        return 0;
    TRY(answer = ask("May it fetch packages from the mirrors that your tools use? (y/n)", "yn"));
    author->offline = answer;
    return 0;
}

static int choose_level(struct options *options, strings *notes)
{
    struct author_options *author = &options->author;
    struct policy *policy = &options->policy;
    const struct setting *level = &policy->settings[SETTING_LEVEL];

    if (!level->text && !author->code && !author->regulated && isatty(STDIN_FILENO) &&
        isatty(STDERR_FILENO))
        TRY(ask_questions(author));
    const char *code = author->code ?: "model";
    bool high = author->regulated || text_is(code, "untrusted");

    TRY(policy_set(policy, SETTING_LEVEL,
                   high                   ? "high"
                   : text_is(code, "own") ? "low"
                                          : "medium",
                   chosen));
    if (high && level->value < LEVEL_HIGH)
        return fail(EINVAL, "%s is too low: such code needs the level high", level->origin.label);
    if (level->value == LEVEL_CRITICAL)
        return VEC_PUSH(policy->arena, notes,
                        "At the level critical, a task needs KVM, and has 256M, half a CPU and 30 "
                        "s, unless limits says otherwise.");
    if (level->value == LEVEL_HIGH)
        TRY(VEC_PUSH(policy->arena, notes,
                     "At the level high, a task has 512M, half a CPU and 30 s, unless limits says "
                     "otherwise."));
    return author->regulated ? VEC_PUSH(policy->arena, notes, OWN_KERNEL) : 0;
}

/* Only whether these names are there is looked at, since a sandbox could have written the files. */
static int choose_presets(struct policy *policy, const struct caller *caller)
{
    static const struct {
        const char *file, *preset;
    } signs[] = {
        {"pyproject.toml", "python"}, {"setup.py", "python"}, {"requirements.txt", "python"},
        {"Pipfile", "python"},        {".venv", "python"},    {"package.json", "node"},
        {"Cargo.toml", "rust"},       {"go.mod", "go"},       {"Makefile", "c"},
        {"CMakeLists.txt", "c"},      {"meson.build", "c"},   {".git", "git"},
    };

    ARRAY_EACH (sign, signs)
        if (type_at(caller->cwd, sign->file))
            TRY(policy_use_preset(policy, sign->preset));
    return 0;
}

static int choose_files(struct policy *policy, const struct caller *caller)
{
    bool granted = false;

    VEC_EACH (rule, &policy->rules)
        granted |= rule->kind <= RULE_WRITE && text_has_word(". ./", ' ', rule->text);
    if (!granted && path_is_broad(caller->cwd, caller))
        return fail(EINVAL, "%s holds too much to grant; run init in a project's own folder",
                    caller->cwd);
    /* What strangers wrote gets to see the project, and not to change it. */
    if (!granted)
        TRY(policy_add_rule(policy, (struct rule){policy_value(policy, SETTING_LEVEL) >= LEVEL_HIGH
                                                      ? RULE_READ
                                                      : RULE_WRITE,
                                                  ".", chosen}));
    TRY(policy_add_rule(policy, (struct rule){RULE_HIDE, "**/.env", chosen}));
    TRY(policy_add_rule(policy, (struct rule){RULE_HIDE, "**/.env.local", chosen}));
    policy_note_list(policy, RULE_NET_ALLOW);
    return 0;
}

/* Each is asked first, since the flags may have changed its answer. */
static int add_tests(struct policy *policy, const struct caller *caller)
{
    static const struct policy_test tests[] = {{.allows = true, .text = "read ./README.md"},
                                               {.text = "read ./.env"},
                                               {.text = "read ~/.ssh/id_ed25519"},
                                               {.text = "connect example.com:443"}};
    struct policy whole;
    struct oracle oracle = {.policy = &whole, .caller = caller};

    TRY(policy_copy(policy, &whole));
    TRY(policy_merge_baseline(&whole));
    ARRAY_EACH (one, tests) {
        struct policy_test test = *one;
        struct policy_answer answer;

        TRY(question_parse(test.text, &test.question));
        TRY(oracle_ask(&oracle, &test.question, &answer));
        if (answer.allowed == test.allows)
            TRY(VEC_PUSH(policy->arena, &policy->tests, test));
    }
    return 0;
}

int verb_policy_init(struct options *options, const struct caller *caller)
{
    SCOPED(policy_output_close) struct policy_output output = {.folder = -1};
    struct policy *policy = &options->policy;
    strings notes = {0};
    struct blob text;

    TRY(policy_output_open(options, caller, "bailey.yaml", &output));
    TRY(options_read_files(options));
    TRY(VEC_PUSH(policy->arena, &notes,
                 "A bailey policy. Give it with -p, as no policy is picked up from a folder."));
    TRY(choose_level(options, &notes));
    if (text_is(options->author.code ?: "", "own") &&
        policy_value(policy, SETTING_LEVEL) < LEVEL_HIGH)
        TRY(policy_use_preset(policy, "dev"));
    TRY(choose_presets(policy, caller));
    TRY(choose_files(policy, caller));
    if (!options->author.offline) {
        ACCESS_FILES_AS(caller->uid, caller->gid);
        TRY(mirrors_add(policy, caller, &notes));
    }
    TRY(add_tests(policy, caller));
    TRY(policy_print(policy, &notes, true, &text));
    TRY(policy_output_write(&output, caller, text));
    for (size_t i = 1; i < notes.count; i++)
        say("%s", notes.at[i]);
    if (output.path)
        say("wrote %s, at the level %s. Next: bailey run -p %s -- COMMAND", output.path,
            policy->settings[SETTING_LEVEL].text, output.path);
    return 0;
}
