/*
 * Sandboxes that are made ahead, in one pool for each template. Each is claimed once. A claim that
 * has to wait makes the pool one larger, and a sandbox that expires unused makes it one smaller.
 *
 * A caller who is not trusted has pools of their own, whose sandboxes are made in their cgroups.
 * When one is empty they get a sandbox of the shared pool, which takes longer since it has to move.
 */
#pragma once

#include "daemon/sandbox_entry.h"

/* Fails if the caller may not have one more sandbox. */
int pools_check_room(struct manager *manager, const struct principal *principal);

/* Takes `channel`, on which the supervisor or the pool answers. */
int pool_claim(struct manager *manager, const struct principal *principal, const json_t *request,
               json_t *template, int *channel);

/* Retires the idle sandboxes of a snapshot that has been removed. */
void pools_forget_snapshot(struct manager *manager, uid_t owner, const char *name);

/* Starts the pools that --warm names. */
int pools_warm(struct manager *manager);

/* Fails with the cause if one of those cannot make sandboxes. */
int pools_check_ready(const struct manager *manager);

/* Schedules a check of every pool, which makes or retires sandboxes as needed. */
void pools_adjust(struct manager *manager);
size_t pools_waiting(const struct manager *manager, const struct principal *principal);

/* Tell a pool what has happened to one of its sandboxes. A failure's cause is the latest error. */
void pool_note_ready(struct pool *pool, bool poolable, uint64_t milliseconds);
void pool_note_failure(struct pool *pool, int result, bool lasting);
void pool_note_unused(struct pool *pool);
void pool_lose(struct pool *pool, enum phase phase);
