/* The agent's own DaemonSet, which is all that it asks the API server about. */
#pragma once

#include "node/options.h"

/* 1 if it has been deleted, so that this stop is not a restart or an upgrade; else 0. */
int daemon_set_is_deleted(const struct node_options *options);

/* Deletes it, and waits until its pods have gone. */
int daemon_set_delete(const struct node_options *options);
