#include "cli/outputs.h"

#include "base/fd.h"

#define FLAGS (O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY)

/* The plan gives the real path, so a symlink that is on it now is another sandbox's work. */
int output_open(const struct plan *plan, enum output output, int flags, int *fd)
{
    const char *path = plan->resolved.outputs[output];

    if (!path)
        return 0;
    ACCESS_FILES_AS(plan->caller->uid, plan->caller->gid);
    *fd = plan->resolved.output_is_descriptor[output] ? open(path, FLAGS | flags, 0666)
                                                      : open_exact(AT_FDCWD, path, FLAGS | flags);
    return *fd < 0 ? fail_errno("cannot write %s", path) : 0;
}

int output_open_unplanned(const struct caller *caller, const char *path)
{
    ACCESS_FILES_AS(caller->uid, caller->gid);
    return open_exact(AT_FDCWD, path, FLAGS | O_TRUNC | O_NONBLOCK);
}
