#include "enforce/oom.h"

#include <signal.h>
#include <sys/epoll.h>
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
    lseek(watch->source, 0, SEEK_SET);
    if (read(watch->source, text, sizeof(text)) < 0)
        return;
}

void oom_watch_open(struct oom_watch *watch, const struct cgroup *cgroup, bool sees_commands)
{
    int folder = cgroup_folder(cgroup, CONTROLLER_MEMORY);
    bool v2 = cgroup->on_unified[CONTROLLER_MEMORY];

    *watch = (struct oom_watch){
        .cgroup = cgroup, .notice = -1, .source = -1, .sees_commands = sees_commands};
    if (folder < 0)
        return;
    watch->source =
        v2 ? openat(folder, "memory.events", O_RDONLY | O_CLOEXEC) : open_notice_v1(folder);
    take_notice(watch);
    /* The file of v2 is always readable, and gives notice with POLLPRI, which the loop lacks. */
    watch->notice = epoll_create1(EPOLL_CLOEXEC);
    epoll_ctl(watch->notice, EPOLL_CTL_ADD, watch->source,
              &(struct epoll_event){.events = v2 ? EPOLLPRI : EPOLLIN});
}

void oom_watch_close(struct oom_watch *watch)
{
    if (!TAKE(watch->cgroup))
        return;
    fd_close(&watch->notice);
    fd_close(&watch->source);
    arena_free(&watch->arena);
}

int oom_watch_patience(const struct oom_watch *watch, int timeout)
{
    int step = watch->alert_until   ? ALERT_STEP_MILLISECONDS
               : watch->quiet_since ? SETTLE_STEP_MILLISECONDS
                                    : -1;

    return step >= 0 && (timeout < 0 || step < timeout) ? step : timeout;
}

/* The innermost pid of a process; or 0 if SIGKILL is pending, as it stays until it is reaped. */
static pid_t pid_if_alive(pid_t process)
{
    char path[32], text[4096];

    snprintf(path, sizeof(path), "/proc/%d/status", process);
    if (file_read(AT_FDCWD, path, text, sizeof(text)) < 0)
        return 0;
    const char *pending = strstr(text, "\nShdPnd:"), *pids = strstr(text, "\nNSpid:");
    if (!pending || !pids ||
        strtoull(pending + strlen("\nShdPnd:"), NULL, 16) & 1U << (SIGKILL - 1))
        return 0;
    *strchrnul(pids + 1, '\n') = '\0';
    return (pid_t)strtol(strrchr(pids, '\t') ?: "", NULL, 10);
}

/* Returns whether any process is dying. One that held much memory takes long to end. */
static bool find_survivors(struct oom_watch *watch)
{
    process_list *all = &watch->survivors;
    bool dying = false;

    arena_free(&watch->arena);
    *all = (process_list){0};
    cgroup_list_processes(&watch->arena, watch->cgroup, all);
    VEC_EACH (process, all)
        dying |= !(*process = pid_if_alive(*process));
    return dying;
}

static void settle(struct oom_watch *watch, uint64_t now)
{
    if (now < watch->scanned_at + SETTLE_STEP_MILLISECONDS)
        return;
    watch->scanned_at = now;
    if (find_survivors(watch)) {
        watch->quiet_since = now;
    } else if (now >= watch->quiet_since + SETTLE_MILLISECONDS) {
        watch->settled = watch->seen;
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
        watch->scanned_at = 0;
    }
    if (watch->quiet_since)
        settle(watch, now);
}

bool oom_watch_explains(const struct oom_watch *watch, int64_t earlier, pid_t pid)
{
    int64_t harmless = MAX(earlier, watch->settled);

    VEC_EACH (survivor, &watch->survivors)
        if (watch->sees_commands && pid && *survivor == pid)
            harmless = MAX(harmless, watch->seen);
    return watch->cgroup && cgroup_oom_kills(watch->cgroup) > harmless;
}
