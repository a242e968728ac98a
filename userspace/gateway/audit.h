/*
 * In audit mode the gateway reports what the rules refuse and lets it through. Cloud metadata and
 * the host's own loopback stay blocked.
 */
#pragma once

#include "base/event.h"
#include "gateway/gateway.h"

/* What was judged. Without a target nothing is reported, as for a second look at a route. */
struct subject {
    const char *name;                 /* or null */
    const union bly_address *address; /* or null */
    enum event_kind kind;
    const char *operation, *target;
};

/* The ruling to act on, which outside audit mode is the one given. */
struct ruling audit_ruling(struct gateway *gateway, struct ruling ruling, struct subject subject);
