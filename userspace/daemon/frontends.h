/* The unprivileged processes that parse what callers send, and the requests that come from them. */
#pragma once

#include "daemon/manager.h"

int frontends_open(struct manager *manager);

/* Lends a caller's connection to a frontend that has that caller's rights. */
int frontends_admit(struct manager *manager, int socket, const struct principal *principal);

/* Keeps a frontend running that serves the metrics at `listener`, which it takes over. */
void frontends_serve_metrics(struct manager *manager, int listener);

/* Ends the connections of keys that are no longer in the file. */
void frontends_drop_revoked(struct manager *manager);

/* Counts and logs a request that failed with the latest error. `principal` and `request` may be
 * null. */
void frontends_note_failure(struct manager *manager, const struct principal *principal,
                            const char *op, const json_t *request, int result);

/* Whether a frontend is in the cgroups of that account. */
bool frontends_serve(const struct manager *manager, uid_t account);

/* Whether anyone is connected with a key, or with one of its tokens. */
bool frontends_serve_a_key(const struct manager *manager);

/* Calls of local users that have their sandbox go on. */
void frontends_close(struct manager *manager);
