/*
 * Runtimes size their heaps and thread pools from /sys/fs/cgroup, as they do in a container. The
 * JVM wants each hierarchy in the table of mounts, so all are mounted. One in which the sandbox has
 * no cgroup of its own would show the caller's, and is covered with a folder that holds only the
 * limits.
 */
#include <inttypes.h>
#include <sys/stat.h>

#include "base/text.h"
#include "plan/plan.h"
#include "policy/compile/decide.h"

#define CPU_PERIOD "100000" /* microseconds */

static int add(struct plan *plan, enum mount_kind kind, const char *folder, const char *name,
               const char *content)
{
    struct mount mount = {.kind = kind, .content = content, .type = S_IFDIR};

    NEED(mount.path = name ? path_join(plan->arena, folder, name) : folder);
    if (kind == MOUNT_FILE || kind == MOUNT_LINK) {
        NEED(content);
        mount.type = kind == MOUNT_FILE ? S_IFREG : S_IFLNK;
    }
    return VEC_PUSH(plan->arena, &plan->mounts, mount);
}

/* `controllers` is null on v2. */
static bool has(const char *controllers, const char *name)
{
    return !controllers || text_has_word(controllers, ',', name);
}

static int cover(struct plan *plan, const char *folder, const char *controllers)
{
    uint64_t quota = plan->limits.cpus * 100;

    TRY(add(plan, MOUNT_SHELL, folder, NULL, NULL));
    if (has(controllers, "memory"))
        TRY(add(plan, MOUNT_FILE, folder, controllers ? "memory.limit_in_bytes" : "memory.max",
                arena_printf(plan->arena, "%" PRIu64 "\n", plan->limits.memory)));
    if (!has(controllers, "cpu") || !quota)
        return 0;
    if (controllers)
        TRY(add(plan, MOUNT_FILE, folder, "cpu.cfs_period_us", CPU_PERIOD "\n"));
    return add(
        plan, MOUNT_FILE, folder, controllers ? "cpu.cfs_quota_us" : "cpu.max",
        arena_printf(plan->arena, "%" PRIu64 "%s\n", quota, controllers ? "" : " " CPU_PERIOD));
}

static int add_hierarchy(struct plan *plan, const char *controllers)
{
    const char *folder =
        controllers ? path_join(plan->arena, CGROUP_ROOT, controllers) : CGROUP_ROOT;
    const bool *held = plan->host->controllers;
    bool own = has(controllers, "memory")
                   ? held[CONTROLLER_MEMORY]
                   : has(controllers, "cpu") && held[CONTROLLER_CPU] && plan->limits.cpus;

    NEED(folder);
    TRY(add(plan, MOUNT_CGROUP, folder, NULL, controllers));
    if (controllers && has(controllers, "cpu") && !text_is(controllers, "cpu"))
        TRY(add(plan, MOUNT_LINK, CGROUP_ROOT, "cpu", controllers));
    return own ? 0 : cover(plan, folder, controllers);
}

int plan_cgroup_mounts(struct plan *plan)
{
    if (!plan->resolved.shows_limits || !decide_path(&plan->table, CGROUP_ROOT, BLY_READ).allowed)
        return 0;
    if (plan->host->cgroup_v2_only)
        return add_hierarchy(plan, NULL);
    VEC_EACH (controllers, &plan->host->cgroup_v1)
        TRY(add_hierarchy(plan, *controllers));
    return 0;
}
