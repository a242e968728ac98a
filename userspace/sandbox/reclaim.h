/*
 * An ordinary user's folders cannot be idmapped, so root inside could give files there to the
 * user's subordinate ids. They are given back when the sandbox ends.
 */
#pragma once

#include "sandbox/sandbox.h"

/* Adds each writable folder to the record. One that has such files already is refused. */
int reclaim_prepare(struct sandbox *sandbox);

/* For an ENTRY_RECLAIM, which is /UID:GID:SUBUID:SUBGID:COUNT and then the folder's path. */
int reclaim_undo(const char *entry);
