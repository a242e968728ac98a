/*
 * The host's search domains. The sandbox is not told of them, so it asks for a short name as it is,
 * and the gateway completes it. A pod's own resolver does that; see cluster.h.
 */
#pragma once

#include "gateway/gateway.h"

/* Reads the host's resolver settings, so it comes before the gateway is confined. */
int search_open(struct gateway *gateway);

/* Writes `name` with the search domain at `place` after it. False if that is too long. */
bool search_complete(const struct gateway *gateway, const char *name, size_t place,
                     char full[HOST_NAME_SIZE]);

/* Whether `given` is a short form of `full`, which a rule allows. */
bool search_is_short_for(const struct gateway *gateway, const char *given, const char *full);

/* Whether a client that gives this name in a handshake or a request means `name`. */
bool search_means(const struct gateway *gateway, const char *given, const char *name);

/* Whether the search domains are tried for an allowed name that does not resolve as it is. */
bool search_applies(const struct gateway *gateway, const char *name, bool approved);

/* Whether the denial of `full` explains why `given` is not found, and is not a coincidence. */
bool search_is_blocked(const struct gateway *gateway, const char *given, const char *full);
