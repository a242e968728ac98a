/* The gVisor substrate. docs/substrates.md says why it is set up this way. */
#include <limits.h>
#include <sys/capability.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"
#include "enforce/confine.h"
#include "enforce/veth.h"
#include "sandbox/init_link.h"
#include "sandbox/substrate/runtime.h"
#include "sandbox/substrate/runtime_version.h"
#include "sandbox/substrate/substrate.h"

/* gVisor keeps the command's own count. For each process it has several threads on the host. */
#define HOST_PIDS_EACH 16
#define HOST_PIDS_FIXED 512
#define DESCRIPTORS_MIN 1024
#define VIEWS_MAX 200 /* each takes a descriptor, and runsc needs them all below 256 */

#define SHIM BOOTSTRAP_FOLDER "/shim.so"

#define RUNSC_ID 1000

/* The first releases that have each feature, and so need a work-around or can do without one. */
#define RELEASE_DIRECTFS 20230522     /* it is on by default */
#define RELEASE_NO_AUTOMOUNT 20231030 /* stat accepts that flag */
#define RELEASE_DEV_WEIGHT 20240807   /* it tells the host's network namespace by that setting */
#define RELEASE_NOEXEC_MAPS 20250203  /* noexec also refuses to map a library */
#define RELEASE_OWN_ID_MAPS 20260330  /* it maps a single id without newuidmap */

EMBED(shim_library, BUILD_DIR "/init/shim.so")

/* A mount of gVisor's own, which may span several of the host's. */
struct view {
    const char *path;
    bool write, exec;
};

/* gVisor caches its root and never asks the host again, which suits only the system's files. */
static bool suits_root(const struct plan *plan, const struct mount *mount)
{
    const struct rule *rule = policy_rule(plan->policy, mount->rule);

    return rule && rule->origin.layer == LAYER_BASELINE && !mount->write &&
           (mount->exec || rule->kind == RULE_SYSTEM_FILES || rule->kind == RULE_SYSTEM_DEVICES ||
            path_within(mount->path, "/etc"));
}

/*
 * The host's mounts hold the rules, so gVisor needs its own only to allow more, or for noexec. But
 * it reports some of the host's refusals as success, so with `faithful` it gets those mounts too.
 */
static bool needs_view(const struct plan *plan, const struct mount *mount,
                       const struct view *around, bool faithful)
{
    bool is_inert = mount->kind == MOUNT_MASK || mount->kind == MOUNT_SHELL;

    /* gVisor would put a tmpfs of its own on an empty /tmp. */
    if (mount->kind == MOUNT_FOLDER)
        return text_is(mount->path, "/tmp");
    if ((mount->kind == MOUNT_FILE && !(mount->in_host && mount->in_layers)) ||
        S_ISLNK(mount->type) || !mount->path[1] || plan_is_runtimes_own(plan, mount->path) ||
        (is_inert && text_is(mount->path, "/sys")))
        return false;
    if (text_is(around->path, "/") && !is_inert && !suits_root(plan, mount))
        return true;
    if (text_is(around->path, "/") && (!around->write || path_within(mount->path, "/sys")))
        return false;
    if ((mount->write && !around->write) || (mount->exec != around->exec && !is_inert))
        return true;
    return faithful && mount->write != around->write &&
           strlen(mount->path) < PATH_MAX - sizeof(STAGE_ROOT);
}

static json_t *describe_view(const struct plan *plan, const struct mount *mount)
{
    const char *access = mount->write ? "rw" : "ro", *exec = mount->exec ? "exec" : "noexec";

    /* POSIX semaphores are made by linking. */
    if (mount->kind == MOUNT_SCRATCH && text_is(mount->path, "/dev/shm") &&
        !plan->host->links_by_descriptor)
        return json_pack("{ss ss s[ssso]}", "destination", mount->path, "type", "tmpfs", "options",
                         access, exec, "mode=1777",
                         json_sprintf("size=%llu", (unsigned long long)mount->size));
    return runtime_bind_mount(mount->path, access, exec);
}

static int add_views(const struct plan *plan, bool faithful, json_t *list)
{
    VEC(struct view) around = {0};

    TRY(VEC_PUSH(plan->arena, &around,
                 (struct view){"/", plan_mount_over(plan, "/")->write, true}));
    VEC_EACH (mount, &plan->mounts) {
        while (!path_within(mount->path, around.at[around.count - 1].path))
            around.count--;
        if (!needs_view(plan, mount, &around.at[around.count - 1], faithful))
            continue;
        if (json_array_append_new(list, describe_view(plan, mount)) < 0)
            return fail(EILSEQ, "gVisor cannot be given %s, whose name is not UTF-8", mount->path);
        TRY(VEC_PUSH(plan->arena, &around, (struct view){mount->path, mount->write, mount->exec}));
    }
    return 0;
}

static int describe_views(const struct plan *plan, json_t *list)
{
    json_auto_t *views = json_array();

    NEED(views);
    TRY(add_views(plan, true, views));
    if (json_array_size(views) > VIEWS_MAX) {
        json_array_clear(views);
        TRY(add_views(plan, false, views));
    }
    if (json_array_size(views) > VIEWS_MAX)
        return fail(E2BIG,
                    "gVisor takes at most %d separate grants; grant the folder that holds them",
                    VIEWS_MAX);
    NEED(json_array_extend(list, views) == 0);
    return 0;
}

/*
 * gVisor has nothing that lets a library load where a program may not run, once noexec stops both.
 */
static int describe_loadable_views(const struct plan *plan, json_t *list)
{
    struct plan loadable = *plan;

    loadable.mounts = (mounts){0};
    VEC_EACH (mount, &plan->mounts) {
        TRY(VEC_PUSH(plan->arena, &loadable.mounts, *mount));
        loadable.mounts.at[loadable.mounts.count - 1].exec |= mount->load;
    }
    return describe_views(&loadable, list);
}

static json_t *describe_ids(int first, unsigned count)
{
    return json_pack("{si si si}", "containerID", first, "hostID", RUNSC_ID + first, "size", count);
}

/*
 * runsc runs as an ordinary user, as it does under rootless Podman, and so needs a user namespace.
 */
static int describe(const struct runtime *runtime, const struct sandbox *sandbox, json_t *spec)
{
    const struct plan *plan = sandbox->plan;
    json_auto_t *ids =
        json_pack("[o o*]", describe_ids(0, 1),
                  sandbox->others.count ? describe_ids(1, sandbox->others.count) : NULL);
    json_t *more = json_pack("{s[{ss ss s[s]}] s{s[{ss ss} {ss}] sO sO}}", "mounts", "destination",
                             "/dev", "type", "devtmpfs", "options", "noexec", "linux", "namespaces",
                             "type", "network", "path", "/proc/self/ns/net", "type", "user",
                             "uidMappings", ids, "gidMappings", ids);

    NEED(json_object_update_new(spec, more) == 0 &&
         json_object_set_new(json_object_get(spec, "process"), "terminal", json_true()) == 0 &&
         json_object_set_new(json_object_get(spec, "root"), "readonly",
                             json_boolean(!plan_mount_over(plan, "/")->write)) == 0);
    return (runtime->release < RELEASE_NOEXEC_MAPS ? describe_views : describe_loadable_views)(
        plan, json_object_get(spec, "mounts"));
}

static int place_file(const char *path, struct blob content, mode_t mode)
{
    SCOPED_FD fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);

    /* It is there already when the runtime is started again. */
    if (fd < 0 && errno == EEXIST)
        return 0;
    if (fd < 0 || fchmod(fd, mode) < 0 || fd_write_all(fd, content.data, content.size) < 0)
        return fail_errno("cannot write %s", path);
    return 0;
}

/* The real programs are setuid, which mapping the sandbox's own ids does not need. */
static int place_id_mappers(void)
{
    static const char text[] = "#!/bin/sh\nkind=${0##*new} pid=$1; shift\n"
                               "printf '%s %s %s\\n' \"$@\" >/proc/$pid/${kind%map}_map\n";
    struct blob script = {text, sizeof(text) - 1};

    TRY(place_file(STAGE_HELPERS "/newuidmap", script, 0555));
    return place_file(STAGE_HELPERS "/newgidmap", script, 0555);
}

/* For the next program, which is not root of the sandbox's namespaces. */
static int pass_capabilities(const cap_value_t *needed, int count)
{
    cap_t all = cap_get_proc();
    bool failed = !all || cap_clear_flag(all, CAP_INHERITABLE) < 0 ||
                  cap_set_flag(all, CAP_INHERITABLE, count, needed, CAP_SET) < 0 ||
                  cap_set_proc(all) < 0;

    cap_free(all);
    for (int i = 0; i < count; i++)
        failed = failed || cap_set_ambient(needed[i], CAP_SET) < 0;
    return failed ? fail_errno("cannot pass capabilities to runsc") : 0;
}

/* gVisor cannot pass a chmod to the init, so its file server's goes to a second one, outside. */
static int drop_mode_bits(void)
{
    SCOPED_FD listener = -1;

    TRY(confine_file_modes(&listener));
    pid_t pid = listener < 0 ? 1 : fork();
    if (pid == 0 && pass_capabilities((cap_value_t[]){CAP_FOWNER}, 1) == 0 &&
        dup2(listener, STDIN_FILENO) >= 0)
        execve(BOOTSTRAP_FOLDER BOOTSTRAP_INIT, (char *[]){"bailey-modes", "modes", NULL},
               (char *[]){NULL});
    if (pid == 0)
        _exit(1);
    return pid < 0 ? fail_errno("cannot start a process") : 0;
}

static int prepare(const struct runtime *runtime, const struct sandbox *sandbox)
{
    /* With these runsc takes over the link and maps its ids. */
    static const cap_value_t needed[] = {CAP_SYS_ADMIN, CAP_NET_ADMIN, CAP_NET_RAW, CAP_SETUID,
                                         CAP_SETGID};

    if (runtime->preload)
        TRY(place_file(SHIM, shim_library(), 0444));
    if (runtime->release < RELEASE_OWN_ID_MAPS || sandbox->others.count)
        TRY(place_id_mappers());
    TRY(pass_capabilities(needed, COUNT(needed)));
    TRY(veth_enter());
    /*
     * Those releases take any namespace that shows net.core.rmem_default for the host's own, and
     * newer kernels show it in all. This one is new and empty, so the setting is covered.
     */
    if (runtime->release < RELEASE_DEV_WEIGHT &&
        mount("none", "/proc/sys/net/core", "tmpfs", MS_RDONLY, NULL) < 0 && errno != ENOENT)
        return fail_errno("cannot cover /proc/sys/net/core");
    return policy_is_root(sandbox->plan->policy) ? drop_mode_bits() : confine_file_modes(NULL);
}

/* runsc can mount a /proc of its own only while one has nothing covered. */
static const struct mount stage[] = {
    {.kind = MOUNT_PROC, .path = "/uncovered", .type = S_IFDIR, .write = true},
    {.kind = MOUNT_SCRATCH,
     .path = STAGE_HELPERS,
     .type = S_IFDIR,
     .size = 65536,
     .write = true,
     .load = true},
    {.kind = MOUNT_DEVPTS, .path = "/dev/pts", .type = S_IFDIR},
    {.kind = MOUNT_LINK, .path = "/dev/ptmx", .content = "pts/ptmx"},
    {0},
};

static const struct runtime runsc = {
    .name = "runsc",
    .options = {"--network=sandbox", "--ignore-cgroups", "--host-uds=open", "--overlay2=none",
                "--log=/proc/self/fd/2"},
    .run_options = (const char *const[]){"--console-socket=" STAGE_CONSOLE, NULL},
    .stage = stage,
    .describe = describe,
    .prepare = prepare,
    .id = RUNSC_ID,
    .has_console = true,
    .remounts_root = true,
};

/*
 * With directfs, gVisor's kernel changes the host's files itself, from a mount namespace that does
 * not have the sandbox's mounts. Linux then lets it rename or remove a mount point, which would
 * take a mask or a read-only mount away. So every change must go through the file server.
 */
static struct runtime runsc_for(const struct sandbox *sandbox, unsigned release)
{
    struct runtime runtime = runsc;
    const char **option = runtime.options;

    while (*option)
        option++;
    runtime.release = release;
    if (release >= RELEASE_DIRECTFS)
        *option++ = "--directfs=false";
    /* Otherwise it would go on showing a setuid bit that the host has dropped. */
    if (policy_is_root(sandbox->plan->policy) && sandbox->plan->resolved.image.writable)
        *option = "--file-access=shared";
    if (release < RELEASE_NO_AUTOMOUNT)
        runtime.preload = SHIM "\n";
    return runtime;
}

static int launch(struct sandbox *sandbox)
{
    const char *program, *version;
    struct rlimit descriptors;

    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0 && descriptors.rlim_max < DESCRIPTORS_MIN)
        return fail(EMFILE, "gVisor needs %d descriptors; raise the limit with ulimit -n",
                    DESCRIPTORS_MIN);
    TRY(runtime_find(sandbox->plan, &program));
    TRY(runtime_version(sandbox->plan->arena, &sandbox->machine, program, &version));
    struct runtime runtime = runsc_for(sandbox, gvisor_release(version));
    return runtime_launch(sandbox, &runtime, program);
}

static uint64_t host_pids(const struct sandbox *sandbox)
{
    return sandbox->plan->limits.pids * HOST_PIDS_EACH + HOST_PIDS_FIXED;
}

static int await(struct sandbox *sandbox)
{
    return runtime_await(sandbox, &runsc, host_pids(sandbox));
}

static int restart(struct sandbox *sandbox)
{
    struct runtime runtime = runsc_for(sandbox, sandbox->init.runtime_release);

    return runtime_restart(sandbox, &runtime, host_pids(sandbox));
}

const struct substrate gvisor_substrate = {
    .launch = launch, .await = await, .restart = restart, .link = VETH_OUTER};
