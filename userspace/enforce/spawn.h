/* fork(), with the child born in new namespaces and in a cgroup. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/*
 * `cgroup` is an open v2 cgroup, or -1. The C library does not learn of this child, so the caller
 * must have only one thread. On failure it is -1, with errno.
 */
pid_t spawn(uint64_t flags, int cgroup, int *pidfd);
