/* The programs that run beside a sandbox, outside it, and without the supervisor's privilege. */
#pragma once

#include <sys/stat.h>

#include "base/caller.h"

struct cgroup;

enum helper_role {
    HELPER_CONFINED, /* owns nothing: no environment, no folder, and under root a user of its own */
    HELPER_OWNER,    /* the policy's owner, with the caller's environment and folder */
};

struct helper {
    int process; /* a pidfd */
    int socket;  /* the helper's standard input; it ends when this closes */
};

#define HELPER_NONE ((struct helper){-1, -1})

/* Notes the state of the program of that name which lies beside ours. It need not be there. */
void helper_note(const char *name, struct stat *out);

/*
 * Starts that program. Once a command has run, it may have written it; so then `noted` is given,
 * and a program that has changed since is refused. With a `cgroup` it runs there, and not in ours.
 */
int helper_start(const char *name, const struct stat *noted, enum helper_role role,
                 const struct caller *caller, const struct cgroup *cgroup, struct helper *out);

/* Reads that program. */
int helper_load(const char *name, struct arena *arena, struct blob *out);

/* Forks. The child gets 0, has only its socket, as standard input, and the `kept` descriptors. */
pid_t helper_fork(const int *kept, size_t kept_count, struct helper *out);

/* The same, with the child in `cgroup` if that is not null. */
pid_t helper_fork_into(const struct cgroup *cgroup, const int *kept, size_t kept_count,
                       struct helper *out);

/* In a child: gives up root, and every capability. */
int helper_drop_privilege(enum helper_role role, const struct caller *caller);

/* Closes its socket, gives it `patience` milliseconds to end, and returns whether it ended well. */
bool helper_stop(struct helper *helper, int patience);
