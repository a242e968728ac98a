/*
 * The cgroups that bound what the agent's callers can make it hold. In each hierarchy they are:
 *
 *   baileyd-KEY/            the limits of all together; KEY stands for the state folder
 *     UID/                  one caller's memory and CPU. The agent's own uid has no limit here, and
 *                           holds root's sandboxes and the pools that all callers share.
 *       helpers/            supervisors, frontends and binders
 *       sandboxes/          the caller's processes, so that one who has used them up can still call
 *         bailey-ID/
 *         bailey-ID-gateway/
 *
 * The manager is in none of them. The kernel holds all their state, so they outlive it.
 */
#pragma once

#include "daemon/settings.h"
#include "enforce/cgroup.h"

struct bounds {
    struct hierarchy around; /* where the tree lies, and where the manager runs */
    struct hierarchy tree;
    struct limits total, each;
    uid_t own_uid;
};

struct caller_cgroups {
    struct hierarchy sandboxes;
    struct cgroup helpers; /* open */
};

#define CALLER_CGROUPS_NONE ((struct caller_cgroups){.helpers = CGROUP_NONE})

/* Works out the limits, and gives them to the cgroups that an earlier manager left. */
int bounds_open(struct arena *arena, const struct settings *settings,
                const struct hierarchy *hierarchy, uint64_t host_memory, struct bounds *out);

/* Makes them if need be. Whatever the result, close `out` afterwards. */
int caller_cgroups_open(struct arena *arena, const struct bounds *bounds, uid_t uid,
                        struct caller_cgroups *out);
void caller_cgroups_close(struct caller_cgroups *cgroups);

/*
 * Removes the cgroups of each caller for whom `is_needed` is false or null, and the tree once it is
 * bare. Returns whether some of those still hold a process. Only the holder of the state folder's
 * lock may call it, and not at the same time as caller_cgroups_open().
 */
bool bounds_prune(const struct bounds *bounds, bool (*is_needed)(const void *context, uid_t uid),
                  const void *context);

/* For a process that ends after its manager: it leaves the tree, and prunes if no other does. */
void bounds_prune_alone(const struct bounds *bounds, const char *state);
