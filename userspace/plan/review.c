/* What changes in a plan when the task's writes are kept aside for review. */
#include <stdio.h>
#include <sys/stat.h>

#include "base/path.h"
#include "plan/plan.h"

struct layer_names layer_names(size_t index)
{
    struct layer_names names;

    snprintf(names.upper, sizeof(names.upper), "%zu", index);
    snprintf(names.work, sizeof(names.work), "%zu.work", index);
    return names;
}

int plan_review(struct plan *plan)
{
    const char *covered = NULL;

    VEC_EACH (mount, &plan->mounts) {
        if (mount->kind != MOUNT_HOST || !mount->write ||
            !(S_ISDIR(mount->type) || S_ISREG(mount->type)) ||
            (covered && path_within(mount->path, covered)))
            continue;
        if (mount->source || (caller_is_root(plan->caller) && !mount->idmap))
            return fail(ENOTSUP, "--review cannot cover %s, which is one of the system's folders",
                        mount->path);
        covered = mount->path;
        TRY(VEC_PUSH(plan->arena, &plan->review.mounts, (size_t)(mount - plan->mounts.at)));
    }
    return 0;
}
