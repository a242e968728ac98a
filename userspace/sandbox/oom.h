/*
 * The kernel counts a cgroup's out-of-memory kills, and does not say whom they hit. This watches
 * them while a command runs, to tell whether one of them is what ended it.
 */
#pragma once

#include <poll.h>

#include "enforce/cgroup.h"

struct oom_watch {
    const struct cgroup *cgroup;
    struct pollfd notice; /* poll it, with oom_watch_patience() */
    pid_t first;          /* the sandbox's first process */
    int depth;            /* how many generations below it the command is; 0 if it is not seen */
    int64_t seen;         /* kills so far */
    int64_t outlived;     /* kills that did not hit the command's own process */
    int64_t settled;      /* kills whose news a shell would have passed on by now */
    uint64_t alert_until, quiet_since, scanned_at;
};

/* Earlier kills do not count. If the kernel gives no notice, every later one does. */
void oom_watch_open(struct oom_watch *watch, const struct cgroup *cgroup, pid_t first, int depth);
void oom_watch_close(struct oom_watch *watch);

/* Lowers a timeout for poll(), which may be -1, to when oom_watch_look() is next due. */
int oom_watch_patience(const struct oom_watch *watch, int timeout);
void oom_watch_look(struct oom_watch *watch, bool noticed);

/* Whether a kill explains a SIGKILL, or with `passed_on`, the status that a shell gives for one. */
bool oom_watch_explains(const struct oom_watch *watch, bool passed_on);

/* Under a shared limit, has the kernel kill this process, and its children, before a supervisor. */
void oom_kill_first(pid_t process);
