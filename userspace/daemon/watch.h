/* Those who follow events. One who is slow loses events, is told how many, and delays nobody. */
#pragma once

#include "daemon/sandbox_entry.h"

/* Takes `channel`. */
int watcher_add(struct manager *manager, const struct principal *principal, const json_t *request,
                int *channel);
void watchers_deliver(const struct sandbox_entry *entry, json_t *event);

/* The sandbox has gone. */
void watchers_end(const struct sandbox_entry *entry);
