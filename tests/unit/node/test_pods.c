/* What the node agent makes of a pod's spec, its runtime handler and its tree. */
#include "../unit.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/replace.h"
#include "container/plan.h"
#include "enforce/leftovers.h"
#include "node/cri.h"
#include "node/handlers.h"
#include "node/pod_info.h"
#include "node/spec.h"
#include "policy/compile/decide.h"
#include "policy/compile/explain.h"
#include "policy/merge.h"

#define BLOB(text) ((struct blob){text, strlen(text)})

TEST(a_spec_that_is_written_back_keeps_its_numbers)
{
    static const char text[] = "{\n  \"a\\\"1\": \"\\\\u00002 \\\\\",\n  \"rlimits\": [\n"
                               "    18446744073709551615,\n    9007199254740993,\n    -1,\n"
                               "    0.10,\n    1E+3,\n    \"7\"\n  ]\n}";
    json_auto_t *spec = spec_load_exact(BLOB(text));
    SCOPED_FREE char *dumped = spec_dump_exact(spec);

    assert_string_equal(dumped, text);
    assert_null(spec_load_exact(BLOB("[01]")));
    assert_null(spec_load_exact(BLOB("[\"\\u00001\"]")));
}

TEST(the_spec_names_the_cgroup_under_either_driver)
{
    static const char *const cases[][2] = {
        {"/kubepods/burstable/pod1-2/abc", "/kubepods/burstable/pod1-2/abc"},
        {"kubepods-pod1_2.slice:cri-containerd:abc",
         "/kubepods.slice/kubepods-pod1_2.slice/cri-containerd-abc.scope"},
        {"", NULL},
        {"a.slice:b", NULL},
    };
    SCOPED_ARENA arena = {0};
    const char *path;

    ARRAY_EACH (each, cases) {
        json_auto_t *config = json_pack("{s{ss}}", "linux", "cgroupsPath", (*each)[0]);

        if (!(*each)[1]) {
            assert_refused(spec_cgroup(&arena, config, &path), "names no cgroup");
            continue;
        }
        assert_ok(spec_cgroup(&arena, config, &path));
        assert_string_equal(path, (*each)[1]);
    }
}

TEST(a_handler_is_judged_by_its_name_and_by_what_containerd_runs_for_it)
{
    json_auto_t *containerd = json_pack(
        "{s{ss s{s{ss} s{ss} s{ss} s{ss} s{ss} s{ss} s{ss s{ss}} s{ss}}}}", "containerd",
        "defaultRuntimeName", "safe", "runtimes", "nvidia", "runtimeType", "io.containerd.runc.v2",
        "gvisor", "runtimeType", "io.containerd.runsc.v1", "safe", "runtimeType",
        "io.containerd.kata-qemu.v2", "untrusted", "runtimeType", "io.containerd.kata.v2", "spin",
        "runtimeType", "io.containerd.spin.v2", "own", "runtimeType", "io.containerd.own.v2",
        "micro", "runtimeType", "io.containerd.runc.v2", "options", "BinaryName", "/usr/bin/krun",
        "kata-fc", "runtimeType", "io.containerd.runc.v2");
    json_auto_t *judged = handlers_judge(containerd, "other,own");
    static const char *const accepted[] = {"nvidia", "gvisor", "own"};
    static const char *const machines[] = {"", "safe", "micro", "kata-fc"};
    struct pod_wishes wishes = {0};

    ARRAY_EACH (name, accepted)
        assert_ok(handler_check(judged, *name));
    ARRAY_EACH (name, machines)
        assert_refused(handler_check(judged, *name), "starts a virtual machine");
    assert_refused(handler_check(judged, "spin"), "runtimeHandlers");
    annotation_read(BLOB("io.kubernetes.cri.untrusted-workload"), BLOB("true"), &wishes);
    assert_refused(handler_check(judged, pod_handler(&wishes, "")), "'untrusted'");
    assert_refused(handler_check(NULL, "kata"), "starts a virtual machine");
    assert_ok(handler_check(NULL, ""));
}

struct tree {
    struct arena arena;
    char path[32];
    int fd;
    struct policy policy;
    struct container_plan planned;
};

static int make_tree(void **state)
{
    static struct tree tree;

    tree = (struct tree){.path = "/tmp/bailey-test-XXXXXX"};
    *state = &tree;
    return !mkdtemp(tree.path) || (tree.fd = open(tree.path, O_PATH | O_CLOEXEC)) < 0;
}

static int remove_tree(void **state)
{
    struct tree *tree = *state;

    fd_close(&tree->fd);
    arena_free(&tree->arena);
    return leftover_remove_tree(AT_FDCWD, tree->path);
}

static int plan_tree(struct tree *tree, const char *files, const char *root, bool running)
{
    static const struct host host = {.bpf_lsm = true, .bpf_net = true};
    const struct container_info container = {
        .root = root, .cwd = "/", .in_pod = true, .lenient = running};
    const char *text = arena_printf(&tree->arena, "{version: 1, files: %s}", files);

    tree->policy = (struct policy){.arena = &tree->arena};
    assert_ok(file_replace(tree->fd, "p.yaml", BLOB(text), 0600));
    assert_ok(policy_merge_file(&tree->policy, path_join(&tree->arena, tree->path, "p.yaml")));
    assert_ok(policy_merge_baseline(&tree->policy));
    return container_plan(&tree->policy, &container, &host, &tree->planned);
}

static bool allows(const struct tree *tree, const char *path, enum bly_effect effect)
{
    return decide_path(&tree->planned.plan.table, path, effect).allowed;
}

static const char *last_limit(const struct tree *tree)
{
    return tree->planned.plan.statuses.at[tree->planned.plan.statuses.count - 1].limit ?: "";
}

TEST(a_loop_is_denied_and_the_other_rules_hold)
{
    static const char files[] = "{deny: [/via/a/key, /private]}";
    struct tree *tree = *state;

    assert_int_equal(mkdirat(tree->fd, "real", 0755) || symlinkat("real", tree->fd, "via") ||
                         symlinkat("/b", tree->fd, "real/a") || symlinkat("via/a", tree->fd, "b"),
                     0);
    assert_refused(plan_tree(tree, files, tree->path, false), "loop of symlinks");
    assert_ok(plan_tree(tree, files, tree->path, true));
    assert_non_null(strstr(last_limit(tree), "/via/a/key leads into a loop"));
    assert_false(allows(tree, "/real/a/key", BLY_READ) || allows(tree, "/b", BLY_WRITE) ||
                 allows(tree, "/via", BLY_WRITE) || allows(tree, "/private", BLY_READ));
    assert_true(allows(tree, "/real/other", BLY_WRITE));
}

TEST(a_grant_that_cannot_be_resolved_grants_nothing)
{
    static const char files[] = "{write: [/loop, /data, /data/out]}";
    struct tree *tree = *state;

    assert_int_equal(symlinkat("loop", tree->fd, "loop") || mkdirat(tree->fd, "data", 0755) ||
                         symlinkat("/etc", tree->fd, "data/out"),
                     0);
    assert_refused(plan_tree(tree, files, tree->path, false), "loop of symlinks");
    assert_ok(plan_tree(tree, files, tree->path, true));
    assert_non_null(strstr(last_limit(tree), "it grants nothing"));
    assert_false(allows(tree, "/loop", BLY_WRITE) || allows(tree, "/etc/a", BLY_WRITE));
    assert_true(allows(tree, "/data/a", BLY_WRITE));
}

TEST(a_fifo_on_the_way_is_never_opened)
{
    struct tree *tree = *state;

    assert_int_equal(mkfifoat(tree->fd, "fifo", 0600), 0);
    assert_ok(plan_tree(tree, "{deny: [/fifo/key]}", tree->path, true));
    assert_false(allows(tree, "/fifo/key", BLY_READ));
    assert_true(allows(tree, "/fifo/other", BLY_READ));
}

TEST(any_other_restriction_that_cannot_be_resolved_leaves_every_file_denied)
{
    static const char files[] = "{deny: [/long]}";
    struct tree *tree = *state;

    assert_int_equal(symlinkat(arena_printf(&tree->arena, "%0300d", 0), tree->fd, "long"), 0);
    assert_refused(plan_tree(tree, files, tree->path, true), "too long");
    assert_ok(plan_tree(tree, files, NULL, true));
    struct bly_verdict verdict = decide_path(&tree->planned.plan.table, "/tmp/a", BLY_READ);
    assert_false(verdict.allowed || allows(tree, "/bin/sh", BLY_EXEC));
    assert_string_equal(explain_rule(&tree->policy, verdict.rule), "baseline:unresolved");
}

/* The tree stands for the cgroup hierarchy, and no process has the container's pid. */
TEST(a_running_container_is_found_with_no_help_from_its_processes)
{
    struct tree *tree = *state;
    json_auto_t *config = spec_load(
        BLOB("{\"root\": {\"path\": \"rootfs\"}, \"process\": {\"cwd\": \"/\", \"rlimits\": "
             "[{\"hard\": 18446744073709551615}]}, \"linux\": {\"cgroupsPath\": \"/pod1-2/abc\", "
             "\"namespaces\": [{\"type\": \"network\", \"path\": \"/proc/0/ns/net\"}]}}"));
    json_auto_t *request = json_pack("{ss si sO}", "id", "abc", "pid", INT32_MAX, "config", config);
    SCOPED(container_info_close) struct container_info running = CONTAINER_INFO_NONE;
    SCOPED(container_info_close) struct container_info starting = CONTAINER_INFO_NONE;
    struct pod_info pod = {.cgroup = -1};

    running.arena = starting.arena = &tree->arena;
    assert_int_equal(mkdirat(tree->fd, "pod1-2", 0755) || mkdirat(tree->fd, "pod1-2/abc", 0755), 0);
    assert_ok(file_replace(tree->fd, "pod1-2/abc/cgroup.events", BLOB("populated 1\n"), 0600));
    assert_ok(pod_inspect(tree->path, "1-2", request, &pod, &running));
    assert_true(running.cgroup >= 0 && running.host_network && !running.config_error);
    assert_string_equal(path_name(pod.cgroup_path), "pod1-2");
    fd_close(&pod.cgroup);
    assert_refused(container_enter_mounts(&running), "no thread");
    json_object_set_new(request, "root", json_string("/rootfs"));
    assert_refused(pod_inspect(tree->path, "1-2", request, &pod, &starting), "network namespace");
    fd_close(&pod.cgroup);
}

#define WITH_TREE(test) cmocka_unit_test_setup_teardown(test, make_tree, remove_tree)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_spec_that_is_written_back_keeps_its_numbers),
        cmocka_unit_test(the_spec_names_the_cgroup_under_either_driver),
        cmocka_unit_test(a_handler_is_judged_by_its_name_and_by_what_containerd_runs_for_it),
        WITH_TREE(a_loop_is_denied_and_the_other_rules_hold),
        WITH_TREE(a_grant_that_cannot_be_resolved_grants_nothing),
        WITH_TREE(a_fifo_on_the_way_is_never_opened),
        WITH_TREE(any_other_restriction_that_cannot_be_resolved_leaves_every_file_denied),
        WITH_TREE(a_running_container_is_found_with_no_help_from_its_processes),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
