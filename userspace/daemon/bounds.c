#include "daemon/bounds.h"

#include <limits.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/shortage.h"
#include "base/text.h"
#include "daemon/state_folder.h"

#define HELPERS "helpers"
#define SANDBOXES "sandboxes"
#define PRUNE_TRIES 10
#define PRUNE_MICROSECONDS 20000
#define CPUS_MIN 10 /* thousandths; the kernel takes no less */

static int read_kernel_number(const char *path, uint64_t *least)
{
    char text[32];

    TRY(file_read(AT_FDCWD, path, text, sizeof(text)));
    *least = MIN(*least, strtoull(text, NULL, 10));
    return 0;
}

/* What the host has, or the container that the agent runs in. */
static int find_capacity(const struct hierarchy *hierarchy, uint64_t host_memory,
                         uint64_t capacity[CONTROLLER_COUNT])
{
    capacity[CONTROLLER_MEMORY] = host_memory;
    capacity[CONTROLLER_CPU] = MAX(sysconf(_SC_NPROCESSORS_ONLN), 1) * 1000;
    capacity[CONTROLLER_PIDS] = UINT64_MAX;
    TRY(read_kernel_number("/proc/sys/kernel/pid_max", &capacity[CONTROLLER_PIDS]));
    TRY(read_kernel_number("/proc/sys/kernel/threads-max", &capacity[CONTROLLER_PIDS]));
    for (int controller = 0; controller < CONTROLLER_COUNT; controller++)
        TRY(hierarchy_capacity(hierarchy, controller, &capacity[controller]));
    return 0;
}

static struct limits limits_of(const struct share shares[CONTROLLER_COUNT],
                               const uint64_t capacity[CONTROLLER_COUNT])
{
    uint64_t amounts[CONTROLLER_COUNT];

    for (int controller = 0; controller < CONTROLLER_COUNT; controller++)
        amounts[controller] = shares[controller].is_percent
                                  ? capacity[controller] * shares[controller].value / 100
                                  : MIN(shares[controller].value, capacity[controller]);
    return (struct limits){.memory = amounts[CONTROLLER_MEMORY],
                           .pids = MAX(amounts[CONTROLLER_PIDS], 1),
                           .cpus = MAX(amounts[CONTROLLER_CPU], CPUS_MIN)};
}

/* A bound that the operator asked for must hold. Of a default that cannot, the log says so. */
static int check_controllers(const struct settings *settings, const struct hierarchy *hierarchy)
{
    static const char *const words[CONTROLLER_COUNT] = {"memory", "pids", "cpus"};

    for (int controller = 0; controller < CONTROLLER_COUNT; controller++) {
        if (hierarchy->parents[controller])
            continue;
        error_set(
            0,
            "--total-%s and --caller-%s do not hold, since the agent has no %s cgroup; run it "
            "as root, or in a delegated cgroup",
            words[controller], words[controller], controller_name(controller));
        if (settings->total[controller].is_given || settings->each[controller].is_given)
            return -ENOTSUP;
        print_line(stderr, "baileyd: %s", error_message());
    }
    return 0;
}

static int make_group(const struct hierarchy *folders, const struct limits *limits)
{
    SCOPED(cgroup_close) struct cgroup group = cgroup_of_folders(folders);

    TRY(cgroup_create(&group, NULL));
    TRY(cgroup_share_controllers(&group));
    /* v1 lowers no limit below what is in use, so each is set by itself. */
    const struct limits parts[] = {
        {.memory = limits->memory}, {.pids = limits->pids}, {.cpus = limits->cpus}};
    ARRAY_EACH (part, parts) {
        int result = cgroup_limit(&group, part, 0);

        if (result != -EBUSY && result != -EINVAL)
            TRY(result);
        else
            print_line(stderr, "baileyd: a bound stays as it was while its sandboxes run: %s",
                       error_message());
    }
    return 0;
}

static bool exists(const struct cgroup *cgroup)
{
    ARRAY_EACH (path, cgroup->paths)
        if (*path && access(*path, F_OK) < 0)
            return false;
    return true;
}

/* `helpers` is made last and removed first, so where it exists, the rest is in place. */
static int open_caller(struct arena *arena, const struct bounds *bounds, uid_t uid, bool renew,
                       struct caller_cgroups *out)
{
    struct limits each = uid == bounds->own_uid ? (struct limits){0} : bounds->each;
    const char *name = arena_printf(arena, "%u", uid);
    struct hierarchy caller, helpers;

    NEED(name);
    TRY(hierarchy_below(arena, &bounds->tree, name, &caller));
    caller.shared_cpus = each.cpus ?: caller.shared_cpus;
    TRY(hierarchy_below(arena, &caller, SANDBOXES, &out->sandboxes));
    TRY(hierarchy_below(arena, &caller, HELPERS, &helpers));
    out->helpers = cgroup_of_folders(&helpers);
    if (renew || !exists(&out->helpers)) {
        TRY(make_group(&bounds->tree, &bounds->total));
        TRY(make_group(&caller, &(struct limits){.memory = each.memory, .cpus = each.cpus}));
        TRY(make_group(&out->sandboxes, &(struct limits){.pids = each.pids}));
    }
    return cgroup_create(&out->helpers, NULL);
}

int caller_cgroups_open(struct arena *arena, const struct bounds *bounds, uid_t uid,
                        struct caller_cgroups *out)
{
    return open_caller(arena, bounds, uid, false, out);
}

void caller_cgroups_close(struct caller_cgroups *cgroups)
{
    cgroup_close(&cgroups->helpers);
}

static bool is_caller(const struct dirent *entry, uid_t *uid)
{
    *uid = strtoul(entry->d_name, NULL, 10);
    return entry->d_type == DT_DIR && !entry->d_name[strspn(entry->d_name, DIGITS)];
}

static int renew_all(const struct bounds *bounds)
{
    const char *folder = bounds->tree.unified ?: bounds->tree.parents[CONTROLLER_MEMORY];
    SCOPED_DIR *dir = dir_open(AT_FDCWD, folder ?: "");
    uid_t uid;

    if (!dir)
        return errno == ENOENT ? 0 : fail_errno("cannot list the cgroup %s", folder);
    for (const struct dirent *entry; (entry = dir_next(dir));) {
        SCOPED(caller_cgroups_close) struct caller_cgroups cgroups = CALLER_CGROUPS_NONE;
        SCOPED_ARENA arena = {0};

        if (is_caller(entry, &uid))
            TRY(open_caller(&arena, bounds, uid, true, &cgroups));
    }
    return 0;
}

int bounds_open(struct arena *arena, const struct settings *settings,
                const struct hierarchy *hierarchy, uint64_t host_memory, struct bounds *out)
{
    uint64_t capacity[CONTROLLER_COUNT];
    struct stat state;

    TRY(check_controllers(settings, hierarchy));
    TRY(UNLESS_SHORT(find_capacity(hierarchy, host_memory, capacity)));
    if (stat(settings->state, &state) < 0)
        return fail_errno("cannot look at %s", settings->state);
    const char *name = arena_printf(arena, "baileyd-%lx-%lx", state.st_dev, state.st_ino);
    NEED(name);
    *out = (struct bounds){.around = *hierarchy,
                           .total = limits_of(settings->total, capacity),
                           .each = limits_of(settings->each, capacity),
                           .own_uid = geteuid()};
    out->each.cpus = MIN(out->each.cpus, out->total.cpus);
    TRY(hierarchy_below(arena, hierarchy, name, &out->tree));
    out->tree.shared_cpus = out->total.cpus;
    return renew_all(out);
}

static bool remove_caller(int tree, const char *name)
{
    static const char *const parts[] = {"/" HELPERS, "/" SANDBOXES, ""};
    char path[NAME_MAX + sizeof("/" SANDBOXES)];

    ARRAY_EACH (part, parts) {
        snprintf(path, sizeof(path), "%s%s", name, *part);
        if (unlinkat(tree, path, AT_REMOVEDIR) < 0 && errno != ENOENT)
            return false;
    }
    return true;
}

bool bounds_prune(const struct bounds *bounds, bool (*is_needed)(const void *context, uid_t uid),
                  const void *context)
{
    const struct cgroup tree = cgroup_of_folders(&bounds->tree);
    bool busy = false;
    uid_t uid;

    ARRAY_EACH (path, tree.paths) {
        SCOPED_DIR *dir = *path ? dir_open(AT_FDCWD, *path) : NULL;

        for (const struct dirent *entry; dir && (entry = dir_next(dir));)
            if (is_caller(entry, &uid) && !(is_needed && is_needed(context, uid)))
                busy |= !remove_caller(dirfd(dir), entry->d_name);
        if (dir)
            rmdir(*path);
    }
    return busy;
}

/*
 * A service manager removes the manager's cgroup once that is empty, and the top is always there.
 */
static void leave(const struct bounds *bounds)
{
    const struct hierarchy *around = &bounds->around;
    struct cgroup outside = cgroup_of_folders(around);

    if (around->unified)
        outside.paths[CGROUP_UNIFIED] =
            around->own && access(around->own, F_OK) == 0 ? around->own : around->mount;
    ARRAY_EACH (path, outside.paths) {
        SCOPED_FD folder = *path ? open(*path, O_PATH | O_CLOEXEC) : -1;

        if (folder >= 0)
            file_write(folder, "cgroup.procs", "0");
    }
}

void bounds_prune_alone(const struct bounds *bounds, const char *state)
{
    leave(bounds);
    /* A manager that was killed may hold its lock a moment longer, and a frontend its cgroup. */
    for (int try = 0; try < PRUNE_TRIES; try++) {
        SCOPED_FD lock = state_folder_lock_if_unused(state);

        if (lock >= 0 && !bounds_prune(bounds, NULL, NULL))
            return;
        fd_close(&lock);
        usleep(PRUNE_MICROSECONDS);
    }
}
