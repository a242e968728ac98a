/* Where a connection leads, and whether the rules let it. */
#pragma once

#include "gateway/approval.h"
#include "gateway/names.h"
#include "gateway/report.h"

struct route {
    struct name *name;         /* null where the sandbox gave an address */
    struct name *completed;    /* what a search domain made of it, if that is what resolved */
    struct bly_destination to; /* the address is the real one, once it is known */
    enum approval approval;    /* what came of asking the user about it */
    bool unseen;               /* the gateway does not judge the requests on it */
    bool proxied;              /* the host's proxy chose the address */
    bool relayed; /* and gave no tunnel, so the peer is the proxy, which is sent a request */
};

/* The route to what the sandbox dialled. */
struct route route_from(const struct gateway *gateway, const struct bly_destination *dialled);

/* Writes it in the form that an allow rule takes. */
void route_format(const struct route *route, char text[TARGET_SIZE]);

/* Whether the user can be asked about it; and approval_awaits(), which sets `route->approval`. */
bool route_needs_approval(const struct gateway *gateway, const struct route *route);
bool route_awaits_approval(struct gateway *gateway, struct route *route, struct asker *asker,
                           loop_event *wakeup);

/* Judges what the sandbox asked for. route_admit() also reports a refusal. */
struct ruling route_decide(struct gateway *gateway, const struct route *route);
struct ruling route_admit(struct gateway *gateway, const struct route *route);

/* Judges an address that a name resolves to. `target` is as in `struct subject`. */
struct ruling route_decide_resolved(struct gateway *gateway, const struct name *name,
                                    const struct bly_destination *to, const char *target);

/* Judges the name that a search domain makes of the route's. `target` is as above. */
struct ruling route_decide_completed(struct gateway *gateway, const struct route *route,
                                     const char *full, const char *target);

/* Whether the present rules still allow a route that is connected. A refusal is reported. */
bool route_review(struct gateway *gateway, const struct route *route);

void route_report(struct gateway *gateway, const struct route *route,
                  const struct refusal *refusal);

/* Whether the gateway can take one more client. A refusal is reported. */
bool route_has_room(struct gateway *gateway, const struct route *route);
