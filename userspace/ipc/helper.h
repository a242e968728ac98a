/* The programs that run beside a sandbox, outside it, and without the supervisor's privilege. */
#pragma once

#include <sys/stat.h>

#include "base/caller.h"

/* The user and group of a confined helper under root. No account has it. */
#define HELPER_USER 2147483000

enum helper_role {
    HELPER_CONFINED, /* owns nothing: no environment, no folder, and under root a user of its own */
    HELPER_OWNER,    /* the policy's owner, with the caller's environment and folder */
};

struct helper {
    int process; /* a pidfd */
    int socket;  /* the helper's standard input; it ends when this closes */
};

#define HELPER_NONE ((struct helper){-1, -1})

struct helper_setup {
    const char *name; /* of its process, and of its program if it runs one */
    const int *kept;  /* the descriptors that it keeps */
    size_t kept_count;
    bool stream;       /* its socket carries bytes, and not messages */
    const void *place; /* where `fork_into` puts it, such as a cgroup; or null */
    pid_t (*fork_into)(const void *place, int *pidfd);
};

/* Closes every descriptor but these and the standard streams. It is -1 with errno on failure. */
int helper_close_others(const int *kept, size_t kept_count);

/* Forks. The child gets 0, and has its end of the socket as standard input. */
pid_t helper_fork(struct helper_setup setup, struct helper *out);

/* Forks, and has the child run `program`, which is open, with the privilege of its role. */
pid_t helper_run(int program, enum helper_role role, const struct caller *caller,
                 struct helper_setup setup, struct helper *out);

/*
 * Opens the program of that name which lies beside ours. Once a command has run, it may have
 * written the program; so then `noted` is given, and a program that has changed since is refused.
 */
int helper_open(const char *name, const struct stat *noted);

/* Notes the state of that program. It need not be there. */
void helper_note(const char *name, struct stat *out);
int helper_load(const char *name, struct arena *arena, struct blob *out);
int helper_locate(const char *name, struct arena *arena, const char **out);

/* In a child: gives up root, and every capability. */
int helper_drop_privilege(enum helper_role role, const struct caller *caller);

/* Closes its socket, gives it `patience` milliseconds to end, and returns whether it ended well. */
bool helper_stop(struct helper *helper, int patience);

/* Closes the helper's descriptors without waiting for it. The caller reaps it later. */
void helper_close(struct helper *helper);
