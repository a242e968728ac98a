#include "enforce/state.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/shortage.h"

static bool is_own(const struct stat *status)
{
    return S_ISDIR(status->st_mode) && status->st_uid == geteuid() && !(status->st_mode & 077);
}

static const char *choose_path(struct arena *arena, const struct caller *caller)
{
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    struct stat status;

    if (caller->privileged)
        return "/run/bailey";
    if (runtime && *runtime == '/' && looked_at(runtime, stat(runtime, &status)) == 0 &&
        is_own(&status))
        return arena_printf(arena, "%s/bailey", runtime);
    return arena_printf(arena, "/tmp/bailey-%u", geteuid());
}

int state_open(struct arena *arena, const struct caller *caller, struct state *out)
{
    const char *path = choose_path(arena, caller);
    struct stat status;

    NEED(path);
    if (mkdir(path, 0700) < 0 && errno != EEXIST)
        return fail_errno("cannot make the state folder %s", path);
    SCOPED_FD fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno("cannot open the state folder %s", path);
    if (!is_own(&status))
        return fail(EPERM,
                    "the state folder %s must be yours, with mode 0700; remove it, or set "
                    "XDG_RUNTIME_DIR",
                    path);
    *out = (struct state){path, fd_take(&fd)};
    return 0;
}
