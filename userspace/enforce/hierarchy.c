#include "enforce/hierarchy.h"

#include <limits.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "enforce/user_scope.h"

const char *controller_name(enum controller controller)
{
    static const char *const names[CONTROLLER_COUNT] = {"memory", "pids", "cpu"};

    return names[controller];
}

static bool is_filesystem(const char *path, long magic)
{
    struct statfs status;

    return looked_at(path, statfs(path, &status)) == 0 && status.f_type == magic;
}

static bool may_write(const char *path)
{
    return looked_at(path, faccessat(AT_FDCWD, path, W_OK, AT_EACCESS)) == 0;
}

/* The caller's own cgroup for a v1 controller, or for "" on v2. *out is null if it has none. */
static int find_own(struct arena *arena, const char *memberships, const char *controller,
                    const char *mount, const char **out)
{
    char *cursor = arena_strdup(arena, memberships);

    NEED(cursor);
    *out = NULL;
    for (char *line; (line = strsep(&cursor, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");

        if (!line || !text_has_word(controllers, ',', controller) || strstr(line, "/.."))
            continue;
        NEED(*out = arena_printf(arena, "%s%s", mount, text_is(line, "/") ? "" : line));
        /* A container may have its own cgroup mounted as the root. */
        if (looked_at(*out, access(*out, F_OK)) < 0)
            *out = mount;
    }
    return 0;
}

/* Lets a v2 folder's children have the controllers that it can give. Returns how many they have. */
static int share_controllers(const char *folder, bool shared[CONTROLLER_COUNT])
{
    SCOPED_FD fd = looked_at(folder, open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC));
    char available[256] = "", enabled[256] = "", request[16];
    int count = 0;

    file_read(fd, "cgroup.controllers", available, sizeof(available));
    file_read(fd, "cgroup.subtree_control", enabled, sizeof(enabled));
    for (int controller = 0; controller < CONTROLLER_COUNT; controller++) {
        const char *name = controller_name(controller);

        snprintf(request, sizeof(request), "+%s", name);
        shared[controller] = text_has_word(enabled, ' ', name) ||
                             (text_has_word(available, ' ', name) &&
                              file_write(fd, "cgroup.subtree_control", request) == 0);
        count += shared[controller];
        /*
         * The memory controller is refused where a cgroup has processes. Enabling the others there
         * would make it unusable as a parent of our cgroups.
         */
        if (controller == CONTROLLER_MEMORY && !shared[controller] &&
            text_has_word(available, ' ', name))
            *available = '\0';
    }
    return count;
}

static int find_for_root(struct arena *arena, struct hierarchy *hierarchy, bool *shared)
{
    const char *folder = path_join(arena, hierarchy->mount, "bailey");

    NEED(folder);
    if ((looked_at(folder, mkdir(folder, 0755)) < 0 && errno != EEXIST) || !may_write(folder))
        return 0;
    hierarchy->unified = folder;
    if (text_is(hierarchy->mount, CGROUP_ROOT) &&
        share_controllers(folder, shared) < CONTROLLER_COUNT) {
        share_controllers(hierarchy->mount, shared);
        share_controllers(folder, shared);
    }
    return 0;
}

/* A cgroup with processes cannot share controllers, so the search starts above the caller's. */
static int find_delegated(struct arena *arena, struct hierarchy *hierarchy, bool *shared)
{
    const char *folder = hierarchy->own, *procs;

    while (folder && !text_is(folder, hierarchy->mount) && !hierarchy->unified) {
        NEED(folder = path_parent(arena, folder));
        NEED(procs = path_join(arena, folder, "cgroup.procs"));
        if (!may_write(folder) || !may_write(procs))
            break;
        if (share_controllers(folder, shared) > 0)
            hierarchy->unified = folder;
    }
    return 0;
}

static int find_v1(struct arena *arena, const char *memberships, enum controller controller,
                   const char **out)
{
    const char *mount = path_join(arena, CGROUP_ROOT, controller_name(controller)), *own;

    NEED(mount);
    TRY(find_own(arena, memberships, controller_name(controller), mount, &own));
    *out = own && is_filesystem(own, CGROUP_SUPER_MAGIC) && may_write(own) ? own : NULL;
    return 0;
}

static int list_v1(struct arena *arena, const char *memberships, strings *out)
{
    char *cursor = arena_strdup(arena, memberships);

    NEED(cursor);
    for (char *line; (line = strsep(&cursor, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");

        if (line && !strchr(controllers, '=') &&
            (strstr(controllers, "cpu") || strstr(controllers, "memory")))
            TRY(VEC_PUSH(arena, out, controllers));
    }
    return 0;
}

static int find(struct arena *arena, const struct caller *caller, struct hierarchy *out)
{
    struct hierarchy hierarchy = {0};
    bool shared[CONTROLLER_COUNT] = {0};
    char memberships[2 * PATH_MAX] = "";

    file_read(AT_FDCWD, "/proc/self/cgroup", memberships, sizeof(memberships));
    if (is_filesystem(CGROUP_ROOT, CGROUP2_SUPER_MAGIC))
        hierarchy.mount = CGROUP_ROOT;
    else if (is_filesystem(CGROUP_ROOT "/unified", CGROUP2_SUPER_MAGIC))
        hierarchy.mount = CGROUP_ROOT "/unified";

    if (hierarchy.mount)
        TRY(find_own(arena, memberships, "", hierarchy.mount, &hierarchy.own));
    if (hierarchy.mount && caller->privileged)
        TRY(find_for_root(arena, &hierarchy, shared));
    else if (hierarchy.mount)
        TRY(find_delegated(arena, &hierarchy, shared));
    for (int controller = 0; controller < CONTROLLER_COUNT; controller++) {
        if (shared[controller])
            hierarchy.parents[controller] = hierarchy.unified;
        else
            TRY(find_v1(arena, memberships, controller, &hierarchy.parents[controller]));
    }
    TRY(list_v1(arena, memberships, &hierarchy.v1));
    *out = hierarchy;
    return 0;
}

int hierarchy_find(struct arena *arena, const struct caller *caller, struct hierarchy *out)
{
    TRY(find(arena, caller, out));
    /* On a hybrid host, systemd delegates no controller to a user. */
    if (caller->privileged || out->unified || !text_is(out->mount ?: "", CGROUP_ROOT))
        return 0;
    return user_scope_enter() ? find(arena, caller, out) : 0;
}

int hierarchy_below(struct arena *arena, const struct hierarchy *hierarchy, const char *name,
                    struct hierarchy *out)
{
    struct hierarchy below = *hierarchy;

    if (hierarchy->unified)
        NEED(below.unified = path_join(arena, hierarchy->unified, name));
    ARRAY_EACH (parent, below.parents) {
        if (*parent == hierarchy->unified)
            *parent = below.unified;
        else if (*parent)
            NEED(*parent = path_join(arena, *parent, name));
    }
    *out = below;
    return 0;
}

/* The number at the start of one of a cgroup's files; 0 for none, "max" or -1. */
static uint64_t read_limit(int folder, const char *file, char **rest)
{
    static char text[64];

    *text = '\0';
    file_read(folder, file, text, sizeof(text));
    long long value = strtoll(text, rest, 10);
    return value > 0 ? value : 0;
}

static uint64_t limit_of(int folder, enum controller controller, bool v2)
{
    static const char *const files[CONTROLLER_COUNT][2] = {{"memory.limit_in_bytes", "memory.max"},
                                                           {"pids.max", "pids.max"},
                                                           {"cpu.cfs_quota_us", "cpu.max"}};
    char *rest;
    uint64_t limit = read_limit(folder, files[controller][v2], &rest);

    if (controller != CONTROLLER_CPU || !limit)
        return limit;
    uint64_t period = v2 ? strtoull(rest, NULL, 10) : read_limit(folder, "cpu.cfs_period_us", NULL);
    return period ? limit * 1000 / period : 0;
}

int hierarchy_capacity(const struct hierarchy *hierarchy, enum controller controller,
                       uint64_t *amount)
{
    const char *path = hierarchy->parents[controller];
    SCOPED_ARENA arena = {0};

    while (path && path_within(path, CGROUP_ROOT)) {
        SCOPED_FD folder = open(path, O_PATH | O_CLOEXEC);

        if (folder < 0)
            return fail_errno("cannot open the cgroup %s", path);
        uint64_t limit =
            limit_of(folder, controller, hierarchy->parents[controller] == hierarchy->unified);
        if (limit && limit < *amount)
            *amount = limit;
        NEED(path = path_parent(&arena, path));
    }
    return 0;
}
