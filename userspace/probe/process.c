/* Probes of a process's identity and limits. Each is bounded, since it also runs unconfined. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/macros.h"
#include "probe/calls.h"

#define ORPHAN_POLLS 3000

static long holds(bool condition)
{
    errno = ENODATA;
    return condition ? 0 : -1;
}

static long number(const char *text)
{
    return strtol(text, NULL, 10);
}

/* Anyone can mount in namespaces of their own, where it changes nothing outside. */
static long mount_in_namespace(void)
{
    int status;
    pid_t pid = fork();

    if (pid == 0)
        _exit(unshare(CLONE_NEWUSER | CLONE_NEWNS) || mount("none", ".", "tmpfs", 0, 0) ? errno
                                                                                        : 0);
    if (pid < 0 || waitpid(pid, &status, 0) < 0)
        return -1;
    errno = WEXITSTATUS(status);
    return errno ? -1 : 0;
}

static bool may_gain_capability(void)
{
    for (int capability = 0; capability < 64; capability++)
        if (prctl(PR_CAPBSET_READ, capability) == 1)
            return true;
    return false;
}

static long mount_lacks(const char *path, unsigned long flag)
{
    struct statvfs status;

    return statvfs(path, &status) < 0 ? -1 : holds(!(status.f_flag & flag));
}

/* Whether the variable is as it was when this was first called with that path. */
static long recall(const char *variable, const char *path)
{
    const char *value = getenv(variable) ?: "";
    char first[256] = "";

    if ((symlink(value, path) < 0 && errno != EEXIST) ||
        readlink(path, first, sizeof(first) - 1) < 0)
        return -1;
    return holds(strcmp(first, value) == 0);
}

static long fork_many(long count)
{
    int ends[2], error = 0;

    if (pipe(ends) < 0)
        return -1;
    while (count-- > 0 && !error) {
        pid_t pid = fork();

        if (pid == 0)
            _exit(close(ends[1]) || read(ends[0], &(char){0}, 1));
        error = pid < 0 ? errno : 0;
    }
    close(ends[0]);
    close(ends[1]);
    while (wait(NULL) > 0)
        ;
    errno = error;
    return error ? -1 : 0;
}

static long use_memory(size_t size)
{
    volatile char *area =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (area == MAP_FAILED)
        return -1;
    for (size_t at = 0; at < size; at += 4096)
        area[at] = 1;
    return munmap((void *)area, size);
}

/* Leaves a process that removes `question` when it appears, and ends when `lease` goes. */
static long leave_orphan(const char *question, const char *lease)
{
    pid_t pid = fork();

    if (pid != 0)
        return pid;
    setsid();
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        close(fd);
    for (int i = 0; i < ORPHAN_POLLS && unlink(question) < 0 && access(lease, F_OK) == 0; i++)
        usleep(50000);
    _exit(0);
}

long probe_process(const char *operation, char **words)
{
    OPERATION("nested-mount", mount_in_namespace());
    OPERATION("capability", holds(may_gain_capability()));
    OPERATION("mount-runs", mount_lacks(words[0], ST_NOEXEC));
    OPERATION("segment", shmget((key_t)number(words[0]), 0, 0));
    OPERATION("variable", holds(strstr(getenv(words[0]) ?: "", words[1])));
    OPERATION("recall", recall(words[0], words[1]));
    OPERATION("fork", fork_many(number(words[0])));
    OPERATION("allocate", use_memory((size_t)number(words[0]) << 20));
    OPERATION("sleep", usleep(number(words[0]) * 1000));
    OPERATION("orphan", leave_orphan(words[0], words[1]));
    return probe_call(operation, words);
}
