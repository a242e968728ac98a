/*
 * Agents that serve the same keys. The id of a sandbox or snapshot ends in the number of the one
 * that has it, which is its place in --replicas. No address ever comes from a request.
 */
#pragma once

#include "daemon/http/visit.h"

/* Reads --replicas and --replica. */
int replicas_parse(struct arena *arena, const char *list, const char *own,
                   struct http_config *config);

/* In a process of the listener's: connects to that replica, and returns the socket. */
int replica_dial(const struct http_config *config, uint64_t number);

/* Reads an id's ending, rNUMBER or nothing, into a number or HERE. An unknown one is -ENOENT. */
int replica_of(const struct visit *visit, const char *ending, int *out);

/* That of this replica. Null when out of memory. */
const char *replica_ending(const struct visit *visit);

/* How many others the request may go to. The next function gives each of them in turn. */
int replicas_others(const struct visit *visit);
int replica_after(const struct visit *visit, int index);

/* Has the request served there, as it comes. */
int replica_relay(struct visit *visit, int replica);

struct replica_answer {
    int status;
    json_t *json;
    bool has_more; /* of a list */
};

/* The same for one whose `body` has been read. A replica that it did not reach is -NOT_RUNNING. */
int replica_ask(struct visit *visit, int replica, struct replica_answer *out);
