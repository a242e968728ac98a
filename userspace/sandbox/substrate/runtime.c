#include "sandbox/substrate/runtime.h"

#include <sys/stat.h>
#include <unistd.h>

#include "enforce/rootfs.h"
#include "enforce/tool.h"
#include "sandbox/init_link.h"
#include "sandbox/substrate/namespaces.h"
#include "sandbox/substrate/runtime_parent.h"

#define START_MEMORY (256 << 20) /* more than a runtime takes to start */
#define STAGE_TMP_SIZE (64 << 20)

json_t *runtime_bind_mount(const char *path, const char *access, const char *exec)
{
    return json_pack("{ss ss ss+ s[s s* s*]}", "destination", path, "type", "bind", "source",
                     STAGE_ROOT, path, "options", "rbind", access, exec);
}

/* The init needs these to confine itself, and leaves a command none but root's few. */
static json_t *describe_process(const struct plan *plan)
{
    json_auto_t *needed =
        policy_is_root(plan->policy)
            ? json_pack("[ssssssss]", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_KILL",
                        "CAP_SETGID", "CAP_SETUID", "CAP_SETPCAP", "CAP_SYS_RESOURCE")
            : json_pack("[ss]", "CAP_SETFCAP", "CAP_CHOWN");

    return json_pack("{s[ss] ss s{si si} sb s{sO sO sO}}", "args", BOOTSTRAP_FOLDER BOOTSTRAP_INIT,
                     "join", "cwd", "/", "user", "uid", 0, "gid", 0, "noNewPrivileges", true,
                     "capabilities", "bounding", needed, "effective", needed, "permitted", needed);
}

static int write_spec(const struct sandbox *sandbox, const struct runtime *runtime,
                      const char **out)
{
    const struct plan *plan = sandbox->plan;
    json_auto_t *spec =
        json_pack("{ss so s{ss} ss}", "ociVersion", "1.0.2", "process", describe_process(plan),
                  "root", "path", STAGE_ROOT, "hostname", HOSTNAME);

    NEED(spec);
    TRY(runtime->describe(runtime, sandbox, spec));
    SCOPED_FREE char *text = json_dumps(spec, JSON_COMPACT);
    NEED(text && (*out = arena_strdup(plan->arena, text)));
    return 0;
}

/* A kernel of its own tells programs of as much memory as its runtime finds on the host. */
static int show_memory_limit(const struct plan *plan, mounts *stage)
{
    struct mount file = {.kind = MOUNT_FILE, .path = "/proc/meminfo", .in_host = true};

    NEED(file.content = arena_printf(plan->arena, "MemTotal: %llu kB\n",
                                     (unsigned long long)plan->limits.memory >> 10));
    return VEC_PUSH(plan->arena, stage, file);
}

static int plan_stage(const struct sandbox *sandbox, const char *program,
                      struct runtime_parent *parent)
{
    const struct plan *plan = sandbox->plan;
    const struct runtime *runtime = parent->runtime;
    const char *spec;

    TRY(write_spec(sandbox, runtime, &spec));

    const struct mount fixed[] = {
        {.kind = MOUNT_PROC, .path = "/proc", .type = S_IFDIR, .write = true},
        {.kind = MOUNT_SCRATCH,
         .path = "/tmp",
         .type = S_IFDIR,
         .size = STAGE_TMP_SIZE,
         .write = true},
        {.kind = MOUNT_SCRATCH,
         .path = BOOTSTRAP_FOLDER,
         .type = S_IFDIR,
         .size = STAGE_TMP_SIZE,
         .write = true,
         .load = true},
        {.kind = MOUNT_FILE, .path = "/bundle/config.json", .content = spec},
        {.kind = MOUNT_SHELL, .path = STAGE_ROOT, .type = S_IFDIR},
    };
    ARRAY_EACH (mount, fixed)
        TRY(VEC_PUSH(plan->arena, &parent->stage, *mount));
    for (const struct mount *mount = runtime->stage; mount && mount->path; mount++)
        TRY(VEC_PUSH(plan->arena, &parent->stage, *mount));
    if (plan->traits->own_kernel && policy_value(plan->policy, SETTING_MEMORY))
        TRY(show_memory_limit(plan, &parent->stage));
    /* It comes last, since a runtime's libraries may lie below /tmp. */
    ACCESS_FILES_AS(plan->caller->uid, plan->caller->gid);
    return tool_mounts(plan->arena, program, &parent->stage, &parent->program);
}

/* Root's runtime may lie in a folder that the sandbox's user cannot reach, such as root's home. */
static int open_trees(const struct plan *plan, const mounts *stage, int *trees)
{
    for (size_t i = 0; caller_is_root(plan->caller) && i < stage->count; i++) {
        const struct mount *mount = &stage->at[i];

        if (mount->kind == MOUNT_HOST && !is_system_path(mount->source) &&
            (trees[i] = rootfs_open_tree(mount, -1)) < 0)
            return fail_within(trees[i], "cannot mount %s", mount->source);
    }
    return 0;
}

int runtime_launch(struct sandbox *sandbox, const struct runtime *runtime, const char *program)
{
    const struct plan *plan = sandbox->plan;
    struct runtime_parent parent = {.runtime = runtime};

    TRY(plan_stage(sandbox, program, &parent));
    sandbox->init.runtime = parent.program;
    sandbox->init.runtime_release = runtime->release;
    NEED(parent.trees = rootfs_trees_new(plan->arena, parent.stage.count));
    int result = open_trees(plan, &parent.stage, parent.trees);
    if (result == 0)
        result =
            namespaces_start(sandbox, &(struct namespaces){.inside = {runtime->id, runtime->id},
                                                           .body = runtime_parent_run,
                                                           .context = &parent});
    rootfs_trees_close(parent.trees, parent.stage.count);
    return result;
}

int runtime_await(struct sandbox *sandbox, const struct runtime *runtime, uint64_t own_pids)
{
    SCOPED(frame_release) struct frame launched = {0};
    struct init_process *init = &sandbox->init;
    SCOPED_FD none = -1;

    TRY(init_await_word(init, runtime->name));
    TRY(init_receive(init, &launched));
    if (launched.type != FRAME_LAUNCHED ||
        launched.fd_count != 1U + __builtin_popcount(launched.value) + runtime->has_console)
        return fail(EPROTO, "the runtime's parent sent an unexpected message");
    if (runtime->has_console)
        init->console = launched.fds[--launched.fd_count];
    TRY(init_take_folders(init, &launched));
    /* Once the kernel programs are armed, the runtime's parent could no longer run its program. */
    int result = init_expect(init, FRAME_LAUNCHED, &none);
    if (result != -EPIPE)
        return result < 0 ? result : fail(EPROTO, "the runtime's parent did not end its channel");
    fd_close(&init->channel);
    init->channel = launched.fds[--launched.fd_count];
    TRY(init_await_word(init, runtime->name));
    TRY(init_expect(init, FRAME_READY, &none));
    struct limits limits = sandbox->plan->limits;
    limits.memory = sandbox->memory_limit ?: limits.memory;
    return cgroup_limit(&sandbox->cgroup, &limits, own_pids);
}

int runtime_restart(struct sandbox *sandbox, const struct runtime *runtime, uint64_t own_pids)
{
    struct runtime_parent parent = {.runtime = runtime, .program = sandbox->init.runtime};
    struct limits to_start = {.memory = (sandbox->memory_limit ?: sandbox->plan->limits.memory) +
                                        START_MEMORY};
    struct helper entered = HELPER_NONE;

    TRY(cgroup_limit(&sandbox->cgroup, &to_start, 0));
    TRY(namespaces_enter(sandbox,
                         &(struct namespaces){.inside = {runtime->id, runtime->id},
                                              .body = runtime_parent_run_again,
                                              .context = &parent},
                         &entered));
    int result = runtime_await(sandbox, runtime, own_pids);
    helper_stop(&entered, result < 0 ? 0 : START_SECONDS * 1000);
    return result;
}
