/*
 * Admits one process of an ordinary user's to a cgroup that only root can write, so that it can be
 * put under that user's rules. The cgroup lies directly below the one that the process is in, so
 * every limit that held it still does.
 */
#pragma once

#include "enforce/machine.h"

/* Before a random id, in the name of such a cgroup. */
#define ADMISSION_PREFIX "bailey-bound-"

/*
 * Opens the folder in /proc of the process that `pidfd` names, if it may be admitted. It must be
 * the user's, have one thread and no_new_privs, and be process 1 in namespaces that the user owns.
 * Neither it nor anything that it starts can then be more than that user. Any other is -EPERM.
 */
int admission_check(int pidfd, uid_t user);

/* The path of that process's cgroup. It is -ENOTSUP if a binding below it would not hold. */
int admission_find_parent(struct arena *arena, const struct machine *machine, int process,
                          const char **out);

/* Makes the cgroup at `path`, moves the process there, and returns the cgroup, open. */
int admission_enter(const char *path, int pidfd);

/* Kills what is in that cgroup, and removes it. One that is gone is fine. */
int admission_end(const char *path);
