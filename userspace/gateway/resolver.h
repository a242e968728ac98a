/* Real lookups, through the host's resolver. Only names that a rule allowed come here. */
#pragma once

#include "gateway/dns_message.h"
#include "gateway/names.h"

struct waiter {
    LIST_ENTRY(waiter) link;
    loop_event *wakeup; /* null when it is not waiting */
};

/* Reads the host's resolver settings, so it comes before the gateway is confined. */
int resolver_open(struct gateway *gateway);

/* Makes `name->answer` fresh, and wakes `wakeup` once it is no longer pending. */
int resolver_ask(struct gateway *gateway, struct name *name, struct waiter *waiter,
                 loop_event *wakeup);
void resolver_cancel(struct waiter *waiter);

/* A query for the records of one type, which is not cached. */
struct records {
    struct dns_resolver *resolver;
    loop_event *wakeup; /* null once it is released */
    bool pending;
    enum dns_code code;
    struct blob response; /* as the name server sent it; empty if it had no answer */
};

/* Wakes `wakeup` once it is no longer pending. Null when out of memory, or too many are pending. */
struct records *records_ask(struct gateway *gateway, const char *name, uint16_t type,
                            loop_event *wakeup);
void records_release(struct records *records);

/* Gives a name its addresses for good. */
int resolver_fix(struct gateway *gateway, struct name *name, const union bly_address *addresses,
                 size_t count);
