#include "enforce/user_scope.h"

#include <limits.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/locate.h"
#include "base/text.h"

#define MOVE_MILLISECONDS 2000

/* Unlike running ourselves again under systemd-run, this leaves a way on if systemd refuses. */
static bool start_scope(const char *unit)
{
    char pid[16];
    const char *words[] = {"busctl",
                           "--user",
                           "--timeout=2",
                           "call",
                           "org.freedesktop.systemd1",
                           "/org/freedesktop/systemd1",
                           "org.freedesktop.systemd1.Manager",
                           "StartTransientUnit",
                           "ssa(sv)a(sa(sv))",
                           unit,
                           "fail",
                           "2",
                           "PIDs",
                           "au",
                           "1",
                           pid,
                           "CollectMode",
                           "s",
                           "inactive-or-failed",
                           "0",
                           NULL};
    posix_spawn_file_actions_t streams;
    int status = -1, error;
    pid_t child;

    snprintf(pid, sizeof(pid), "%d", getpid());
    if (posix_spawn_file_actions_init(&streams) != 0)
        return false;
    /* The caller's PATH may lead through a folder that a sandbox can write. */
    error = posix_spawn_file_actions_addopen(&streams, 0, "/dev/null", O_RDWR, 0)
                ?: posix_spawn_file_actions_adddup2(&streams, 0, 1)
                ?: posix_spawn_file_actions_adddup2(&streams, 0, 2)
                ?: posix_spawn(&child, "/usr/bin/busctl", &streams, NULL, (char **)words, environ);
    posix_spawn_file_actions_destroy(&streams);
    if (!error)
        TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    return status == 0;
}

bool user_scope_enter(void)
{
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    char unit[64], memberships[2 * PATH_MAX];

    snprintf(unit, sizeof(unit), "bailey-run-%d.scope", getpid());
    if (!runtime || !S_ISSOCK(type_at(runtime, "systemd/private")) || !start_scope(unit))
        return false;
    /* The answer only says that the job is queued. */
    for (uint64_t due = clock_milliseconds() + MOVE_MILLISECONDS; clock_milliseconds() < due;
         usleep(500))
        if (file_read(AT_FDCWD, "/proc/self/cgroup", memberships, sizeof(memberships)) > 0 &&
            strstr(memberships, unit))
            return true;
    return false;
}
