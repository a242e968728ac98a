#include "sandbox/oom.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"

/* A notice comes before the kill, and a shell may end itself a few milliseconds after that. */
#define ALERT_MILLISECONDS 250
#define ALERT_STEP_MILLISECONDS 1
#define SETTLE_MILLISECONDS 500
#define SETTLE_STEP_MILLISECONDS 50

static int open_notice_v1(int folder)
{
    SCOPED_FD control = openat(folder, "memory.oom_control", O_RDONLY | O_CLOEXEC);
    SCOPED_FD notice = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    char request[32];

    snprintf(request, sizeof(request), "%d %d", notice, control);
    return file_write(folder, "cgroup.event_control", request) < 0 ? -1 : fd_take(&notice);
}

static void take_notice(const struct oom_watch *watch)
{
    char text[256];

    /* The file of v2 is read from its start; an eventfd has none. */
    lseek(watch->notice.fd, 0, SEEK_SET);
    if (read(watch->notice.fd, text, sizeof(text)) < 0)
        return;
}

void oom_watch_open(struct oom_watch *watch, const struct cgroup *cgroup, pid_t first, int depth)
{
    int folder = cgroup_folder(cgroup, CONTROLLER_MEMORY);

    *watch = (struct oom_watch){.cgroup = cgroup, .notice.fd = -1, .first = first, .depth = depth};
    if (folder < 0)
        return;
    watch->notice =
        cgroup->on_unified[CONTROLLER_MEMORY]
            ? (struct pollfd){openat(folder, "memory.events", O_RDONLY | O_CLOEXEC), POLLPRI, 0}
            : (struct pollfd){open_notice_v1(folder), POLLIN, 0};
    take_notice(watch);
    watch->seen = watch->outlived = watch->settled = MAX(cgroup_oom_kills(cgroup), 0);
}

void oom_watch_close(struct oom_watch *watch)
{
    fd_close(&watch->notice.fd);
}

int oom_watch_patience(const struct oom_watch *watch, int timeout)
{
    int step = watch->alert_until   ? ALERT_STEP_MILLISECONDS
               : watch->quiet_since ? SETTLE_STEP_MILLISECONDS
                                    : -1;

    return step >= 0 && (timeout < 0 || step < timeout) ? step : timeout;
}

/* SIGKILL stays pending for a process until it has been reaped. */
static bool is_killed(pid_t process)
{
    char path[32], text[4096];

    snprintf(path, sizeof(path), "/proc/%d/status", process);
    const char *line =
        file_read(AT_FDCWD, path, text, sizeof(text)) < 0 ? NULL : strstr(text, "\nShdPnd:");
    return !line || strtoull(line + strlen("\nShdPnd:"), NULL, 16) & 1U << (SIGKILL - 1);
}

/* The command is the init's eldest child, since orphans come to it only afterwards. */
static bool command_lives(const struct oom_watch *watch)
{
    pid_t process = watch->first;

    for (int level = 0; level < watch->depth; level++) {
        char path[64], children[16] = "";

        snprintf(path, sizeof(path), "/proc/%d/task/%d/children", process, process);
        SCOPED_FD list = open(path, O_RDONLY | O_CLOEXEC);
        if (read(list, children, sizeof(children) - 1) <= 0)
            return false;
        process = (pid_t)strtol(children, NULL, 10);
    }
    return watch->depth > 0 && !is_killed(process);
}

/* One that held much memory takes long to end, and its parent hears of it only then. */
static bool any_is_dying(const struct cgroup *cgroup)
{
    SCOPED_ARENA arena = {0};
    process_list all = {0};

    cgroup_list_processes(&arena, cgroup, &all);
    VEC_EACH (process, &all)
        if (is_killed(*process))
            return true;
    return false;
}

static void settle(struct oom_watch *watch, uint64_t now)
{
    if (now < watch->scanned_at + SETTLE_STEP_MILLISECONDS)
        return;
    watch->scanned_at = now;
    if (any_is_dying(watch->cgroup)) {
        watch->quiet_since = now;
    } else if (now >= watch->quiet_since + SETTLE_MILLISECONDS) {
        watch->outlived = watch->settled = watch->seen;
        watch->quiet_since = 0;
    }
}

void oom_watch_look(struct oom_watch *watch, bool noticed)
{
    uint64_t now = clock_milliseconds();

    if (noticed) {
        take_notice(watch);
        watch->alert_until = now + ALERT_MILLISECONDS;
    }
    if (!watch->alert_until && !watch->quiet_since)
        return;
    if (now >= watch->alert_until)
        watch->alert_until = 0;
    int64_t kills = cgroup_oom_kills(watch->cgroup);
    if (kills > watch->seen) {
        watch->seen = kills;
        watch->quiet_since = now;
        watch->outlived = command_lives(watch) ? kills : watch->outlived;
    }
    if (watch->quiet_since)
        settle(watch, now);
}

bool oom_watch_explains(const struct oom_watch *watch, bool passed_on)
{
    return cgroup_oom_kills(watch->cgroup) > (passed_on ? watch->settled : watch->outlived);
}

/* Where it fails, the kernel goes by size alone. */
void oom_kill_first(pid_t process)
{
    char path[48];

    snprintf(path, sizeof(path), "/proc/%d/oom_score_adj", process);
    file_write(AT_FDCWD, path, "1000");
}
