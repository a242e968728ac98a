/*
 * The kernel counts a cgroup's out-of-memory kills, and does not say whom they hit. This watches
 * them, to tell whether one of them is what ended a command.
 */
#pragma once

#include "enforce/cgroup.h"

struct oom_watch {
    const struct cgroup *cgroup; /* null until it is opened */
    int notice, source;          /* wait for the first to be readable, with oom_watch_patience() */
    bool sees_commands;          /* they are processes of this kernel */
    int64_t seen;                /* kills so far */
    int64_t settled;             /* kills that a shell has had time to report */
    struct arena arena;
    process_list survivors; /* of the kills that were seen, by their pids inside */
    uint64_t alert_until, quiet_since, scanned_at;
};

/* If the kernel gives no notice, every kill counts for every command that was running. */
void oom_watch_open(struct oom_watch *watch, const struct cgroup *cgroup, bool sees_commands);
void oom_watch_close(struct oom_watch *watch);

/* Lowers a timeout in milliseconds, which may be -1, to when oom_watch_look() is next due. */
int oom_watch_patience(const struct oom_watch *watch, int timeout);
void oom_watch_look(struct oom_watch *watch, bool noticed);

/*
 * Whether a kill after the first `earlier` ones explains the end of a command. `pid` is the
 * command's if SIGKILL ended it, and 0 if it only passed on such a status.
 */
bool oom_watch_explains(const struct oom_watch *watch, int64_t earlier, pid_t pid);
