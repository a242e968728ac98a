#include "enforce/admission.h"

#include <limits.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/replace.h"
#include "base/text.h"
#include "enforce/bind.h"
#include "enforce/cgroup.h"

#define PROC_FILE_BYTES_MAX (1 << 20)
#define TOP_CGROUP_ID 1
#define FIRST_CGROUP_NAMESPACE 0xeffffffbU /* its inode */

/* What follows `key` at the start of a line, or "". Null when out of memory. */
static const char *field(struct arena *arena, struct blob text, const char *key)
{
    for (const char *line = text.data, *value; line; line = strchr(line, '\n'), line += !!line)
        if ((value = text_after(line, key)))
            return arena_strndup(arena, value, strcspn(value, "\n"));
    return "";
}

static int open_process(struct arena *arena, int pidfd)
{
    struct blob about;
    char path[48];

    snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", pidfd);
    TRY(file_load(arena, AT_FDCWD, path, PROC_FILE_BYTES_MAX, &about));
    const char *pid = field(arena, about, "Pid:\t");
    NEED(pid);
    snprintf(path, sizeof(path), "/proc/%ld", strtol(pid, NULL, 10));
    SCOPED_FD process = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    /* If it is still there, its number had not gone to another when the folder was opened. */
    if (process < 0 || pidfd_send_signal(pidfd, 0, NULL, 0) < 0)
        return fail_errno("that is not a pidfd of a living process");
    return fd_take(&process);
}

int admission_check(int pidfd, uid_t user)
{
    SCOPED_ARENA arena = {0};
    SCOPED_FD process = open_process(&arena, pidfd);
    struct blob status;
    uid_t owner;

    TRY(process);
    TRY(file_load(&arena, process, "status", PROC_FILE_BYTES_MAX, &status));
    const char *uids = field(&arena, status, "Uid:\t"), *pids = field(&arena, status, "NSpid:"),
               *threads = field(&arena, status, "Threads:\t"),
               *restricted = field(&arena, status, "NoNewPrivs:\t"),
               *own = arena_printf(&arena, "%u\t%u\t%u\t%u", user, user, user, user);
    NEED(uids && pids && threads && restricted && own);
    if (!text_is(uids, own))
        return fail(EPERM, "the process is not yours");
    if (!text_is(restricted, "1") || !text_is(threads, "1"))
        return fail(EPERM, "the process must have no_new_privs, and one thread");
    SCOPED_FD namespace = openat(process, "ns/user", O_RDONLY | O_CLOEXEC);
    if (namespace < 0 || ioctl(namespace, NS_GET_OWNER_UID, &owner) < 0)
        return fail_errno("cannot look at the process's user namespace");
    if (owner != user || !text_ends_with(pids, "\t1"))
        return fail(EPERM, "the process must be the first in user and pid namespaces of your own");
    return fd_take(&process);
}

static int inode_of(const char *path, uint64_t *out)
{
    struct stat status;

    if (stat(path, &status) < 0)
        return fail_errno("cannot look at %s", path);
    *out = status.st_ino;
    return 0;
}

/* The programs look down from the top for a bounded number of levels, and take the first binding.
 */
static int check_above(struct arena *arena, const struct machine *machine, const char *path)
{
    uint64_t id, namespace;

    for (int level = 1; !text_is(path, machine->hierarchy.mount); level++) {
        TRY(inode_of(path, &id));
        if (text_after(path_name(path), ADMISSION_PREFIX) || binding_exists(&machine->programs, id))
            return fail(ENOTSUP, "the process is bound already");
        if (level == BLY_LEVELS_MAX)
            return fail(ENOTSUP, "the process's cgroup lies %d or more deep", BLY_LEVELS_MAX);
        NEED(path = path_parent(arena, path));
    }
    TRY(inode_of(path, &id));
    TRY(inode_of("/proc/self/ns/cgroup", &namespace));
    if (id != TOP_CGROUP_ID || namespace != FIRST_CGROUP_NAMESPACE)
        return fail(ENOTSUP, "it runs in a container, and does not see all of the host's cgroups");
    return 0;
}

int admission_find_parent(struct arena *arena, const struct machine *machine, int process,
                          const char **out)
{
    struct blob memberships;

    TRY(file_load(arena, process, "cgroup", PROC_FILE_BYTES_MAX, &memberships));
    const char *own = field(arena, memberships, "0::");
    NEED(own);
    /* Some kernels cut a long path short without a word. */
    if (*own != '/' || strlen(own) > PATH_MAX / 2)
        return fail(ENOTSUP, "the process's cgroup has no path of a usable length");
    NEED(*out = arena_printf(arena, "%s%s", machine->hierarchy.mount, own[1] ? own : ""));
    return check_above(arena, machine, *out);
}

/* The user may own the cgroup above, and can then put one of their own in place of an empty one. */
static int open_roots(const char *path)
{
    SCOPED_FD cgroup = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat status;

    if (cgroup < 0 || fstat(cgroup, &status) < 0)
        return fail_errno("cannot open the cgroup %s", path);
    return status.st_uid == 0 ? fd_take(&cgroup) : fail(ENOENT, "the cgroup %s was replaced", path);
}

/*
 * A cgroup takes a process by its number, which could be another's by then. But in a pid namespace
 * the number 1 is never given out again, so a child of ours writes that from inside.
 */
static int move_first_process(int cgroup, int pidfd)
{
    SCOPED_FD procs = openat(cgroup, "cgroup.procs", O_WRONLY | O_CLOEXEC);
    SCOPED_FD own = open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC);
    int status;

    if (procs < 0 || own < 0 || setns(pidfd, CLONE_NEWPID) < 0)
        return -1;
    pid_t mover = fork();
    if (mover == 0)
        _exit(write(procs, "1", 1) < 0 ? errno : 0);
    if (setns(own, CLONE_NEWPID) < 0 || mover < 0 ||
        TEMP_FAILURE_RETRY(waitpid(mover, &status, 0)) < 0)
        return -1;
    errno = WIFEXITED(status) ? WEXITSTATUS(status) : ESRCH;
    return errno ? -1 : 0;
}

int admission_enter(const char *path, int pidfd)
{
    if (mkdir(path, 0755) < 0)
        return fail_errno("cannot make the cgroup %s", path);
    SCOPED_FD cgroup = open_roots(path);
    TRY(cgroup);
    if (move_first_process(cgroup, pidfd) < 0)
        return fail_errno("cannot move the process to the cgroup %s", path);
    return fd_take(&cgroup);
}

int admission_end(const char *path)
{
    SCOPED_FD cgroup = open_roots(path);
    int result = cgroup < 0 ? cgroup : file_write(cgroup, "cgroup.kill", "1");

    if (result == -ENOENT || result == -ENODEV)
        return 0;
    return result < 0 ? result : cgroup_remove(path);
}
