#include "supervisor/policy_file.h"

#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "policy/edit.h"

#define LOCK_TRIES 100
#define LOCK_MICROSECONDS 10000

void policy_edit_close(struct policy_edit *edit)
{
    fd_close(&edit->fd);
    arena_free(&edit->arena);
}

int policy_file_find(struct arena *arena, const struct plan *plan, const char **out)
{
    const strings *files = &plan->policy->files;
    struct location location;

    if (files->count == 0)
        return fail(ENOENT, "the sandbox was started without a policy file");
    const char *name = files->at[files->count - 1];
    TRY(resolve_own_path(arena, &plan->resolved, plan->caller, name, &location));
    if (!S_ISREG(location.type))
        return fail(ENOENT, "the policy %s is not a regular file", name);
    *out = location.path;
    return 0;
}

/* Another sandbox's supervisor may be adding a rule of its own. */
static int open_locked(const char *path)
{
    for (int try = 0; try < LOCK_TRIES; try++) {
        SCOPED_FD fd = open_exact(AT_FDCWD, path, O_RDWR | O_NOCTTY | O_NONBLOCK);

        if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
            return fd_take(&fd);
        if (errno != EWOULDBLOCK)
            return fail_errno("cannot open %s to change it", path);
        fd_close(&fd);
        usleep(LOCK_MICROSECONDS);
    }
    return fail(EBUSY, "another process keeps %s locked", path);
}

int policy_edit_prepare(struct policy_edit *edit, const struct plan *plan, struct file_access user,
                        const char *rule)
{
    ACCESS_FILES_AS(user.uid, user.gid);

    TRY(policy_file_find(&edit->arena, plan, &edit->path));
    TRY(edit->fd = open_locked(edit->path));
    int result = fd_read_all(&edit->arena, edit->fd, POLICY_BYTES_MAX, &edit->before);
    if (result < 0)
        return fail_within(result, "%s", edit->path);
    return policy_text_allow(&edit->arena, edit->path, edit->before, rule, &edit->after);
}

static bool write_at(int fd, const char *data, size_t size, size_t place)
{
    errno = ENOSPC; /* which a short write does not set */
    return pwrite(fd, data, size, (off_t)place) == (ssize_t)size && fsync(fd) == 0;
}

int policy_edit_commit(const struct policy_edit *edit)
{
    struct blob before = edit->before, after = edit->after;
    size_t same = 0, added = after.size - before.size;

    if (added == 0)
        return 0;
    while (same < before.size && before.data[same] == after.data[same])
        same++;
    SCOPED_FREE char *blanks = malloc(added);
    NEED(blanks);
    memset(blanks, ' ', added);
    /* A lease makes whoever opens the file wait. Its signal would otherwise end this process. */
    if (fcntl(edit->fd, F_SETSIG, SIGURG) == 0)
        fcntl(edit->fd, F_SETLEASE, F_WRLCK);
    /* The file first grows by blanks, so that neither a full disk nor a crash can cut its end off.
     */
    if (write_at(edit->fd, blanks, added, before.size) &&
        write_at(edit->fd, after.data + same, after.size - same, same))
        return 0;
    int result = fail_errno("cannot write %s", edit->path);
    write_at(edit->fd, before.data + same, before.size - same, same);
    return ftruncate(edit->fd, (off_t)before.size) < 0 ? fail_errno("cannot restore %s", edit->path)
                                                       : result;
}
