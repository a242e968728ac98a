/*
 * Every connection that leaves is made here: the name is resolved, each address is judged, and
 * the connection goes to an address that was judged.
 */
#pragma once

#include "gateway/wire.h"

enum dial_security {
    DIAL_PLAIN,
    DIAL_HTTP,      /* plain, and for requests, which the host's proxy may take without a tunnel */
    DIAL_TLS,       /* verified, and offering HTTP/1.1 */
    DIAL_TLS_OR_H2, /* and HTTP/2 as well */
};

/* Gets the wire, which it must hand to an owner, or else the reason that there is none. */
typedef void dial_done(void *owner, struct wire *wire, const struct refusal *refusal);

/* `done` runs once, and never from within this call. Null when out of memory. */
struct dial *dial_start(struct gateway *gateway, const struct route *route,
                        enum dial_security security, dial_done *done, void *owner);

/* For a dial whose `done` has not run. */
void dial_cancel(struct dial *dial);
