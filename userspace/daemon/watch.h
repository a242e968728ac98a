/* The callers of Watch. A slow one loses events and is told how many, so it delays no sandbox. */
#pragma once

#include "daemon/sandbox_entry.h"

/* Takes `channel`. */
int watcher_add(struct manager *manager, const struct principal *principal, const json_t *request,
                int *channel);
void watchers_deliver(const struct sandbox_entry *entry, json_t *event);

/* The sandbox has gone. */
void watchers_end(const struct sandbox_entry *entry);
