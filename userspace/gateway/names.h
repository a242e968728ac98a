/* The names that the sandbox has been told about. Each keeps its synthetic address for good. */
#pragma once

#include <time.h>

#include "gateway/gateway.h"

#define NAME_ADDRESSES_MAX 12

/* What a name really resolves to. */
struct answer {
    union bly_address addresses[NAME_ADDRESSES_MAX];
    size_t count;
    const char *error; /* why there are none */
    time_t expires;    /* on the monotonic clock */
    bool pending, fixed;
    bool missing; /* the name servers say that it has none */
    bool timed_out;
    LIST_HEAD(, waiter) waiters;
};

struct name {
    const char *text;
    uint32_t place;        /* in the synthetic range */
    struct answer *answer; /* null until it is dialled */
    uint16_t relayed_port; /* the last for which the host's proxy refused CONNECT, or 0 */
};

int names_open(struct gateway *gateway);

/* Finds or adds a name. Null when the table is full. */
struct name *names_get(struct gateway *gateway, const char *text);

/* Null for a place that no name has. */
struct name *names_at(const struct gateway *gateway, uint32_t place);
