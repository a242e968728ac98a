/* Real lookups, through the host's resolver. Only names that a rule allowed come here. */
#pragma once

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

/* Gives a name its addresses for good. */
int resolver_fix(struct gateway *gateway, struct name *name, const union bly_address *addresses,
                 size_t count);
