/*
 * An ordinary user's way to BPF-LSM. baileyd answers each connection to its second socket with a
 * binder, a process of root's that binds one sandbox. Closing the connection ends the sandbox.
 *
 *   to a binder     with                             its answer has
 *   (it speaks first)                                version, programs
 *   admit           a pidfd of the first process     cgroup, its name; a descriptor that is
 *                                                    readable while events wait
 *   bind            a memory file of rule_bytes.h;   events: the last under the rules before
 *                   audits, memory_files_run,
 *                   reports_allowed, first_baseline_rule
 *   events                                           events
 *
 * Events are "lost", "more", and perhaps a memory file of the kernel's records. Each of those
 * follows its size, as a uint64_t, and is padded to a multiple of that.
 */
#pragma once

#include "plan/plan.h"

/* Both ends must have the same, and the same kernel programs, which fix the records' form. */
#define BINDER_VERSION 1

#define BINDER_SOCKET_NAME "bind.sock" /* beside the API's */
#define BINDER_TABLE_PAGES_MAX 8192    /* 4 MiB, which the kernel keeps */

struct sandbox;

struct binder_link {
    int socket; /* -1 if there is no binder */
};

/*
 * Asks for a binder if the plan could use one, and tells `host` that there is BPF-LSM or why not.
 * Getting none is no failure.
 */
int binder_link_open(struct binder_link *link, const struct plan *plan, struct host *host);

/* Has the sandbox's first process admitted. The binder's cgroup becomes the sandbox's. */
int binder_link_admit(struct sandbox *sandbox);

/* Puts a plan's file rules in force. On failure the rules before hold, or the sandbox has ended. */
int binder_link_bind(struct sandbox *sandbox, const struct plan *plan);

/* Waits until the binder has removed what it made. */
void binder_link_close(struct binder_link *link);
