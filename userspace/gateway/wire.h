/*
 * One socket, with or without TLS. Its owner's callback, the pump, runs whenever the socket or a
 * partner may have changed. The pump does all that can be done without blocking, and only it frees
 * the wire.
 */
#pragma once

#include <openssl/ssl.h>

#include "gateway/buffer.h"
#include "gateway/route.h"

struct wire {
    struct gateway *gateway;
    int fd;
    SSL *tls;
    loop_event *wakeup;
    struct evbuffer *in, *out;
    void (*pump)(void *owner);
    void *owner;

    bool readable, writable; /* false from EAGAIN until the kernel says otherwise */
    bool ended;              /* the peer has sent all that it will */
    bool shut;               /* so have we */
    bool failed;             /* reset, silent for too long, or no longer allowed */
    bool counted;            /* against GATEWAY_CLIENTS_MAX */

    /* Only for a wire that leaves the sandbox. */
    bool outbound, over_budget;
    LIST_ENTRY(wire) link;
    struct route route;
    size_t paid;    /* bytes of `out` that the upload budget has covered */
    size_t excused; /* bytes yet to be paid for that it does not count */
};

/* Takes over `fd`, even when it fails. `route` is null for a wire that does not lead out. */
struct wire *wire_new(struct gateway *gateway, int fd, const struct route *route);

/* Closes it; one that failed is reset, so that its peer cannot take the end for a clean one. */
void wire_free(struct wire *wire);
void wire_reset(struct wire *wire);

/* Sets the owner, whose pump runs soon. The wire fails after `idle_seconds` without a pump. */
void wire_hand_to(struct wire *wire, void (*pump)(void *owner), void *owner, int idle_seconds);
void wire_set_idle(struct wire *wire, int idle_seconds);

/* Reads until `in` is full. */
void wire_fill(struct wire *wire);

/*
 * Acknowledges at once what has been read. Call it when the peer is to send more before it gets an
 * answer: one without TCP_NODELAY waits for that acknowledgement, which the kernel delays by 40 ms.
 */
void wire_acknowledge(const struct wire *wire);

/* Writes what it can of `out`, and has the pump run again if it could now do more. */
void wire_flush(struct wire *wire);

/* Tells the peer that nothing follows, once `out` is empty. */
void wire_shut(struct wire *wire);

/* For a wire that leads out, takes bytes from the upload budget or fails the wire. */
bool wire_spend(struct wire *wire, size_t size);

/*
 * Counts a request's head, which is `written` bytes of `out`, as `counted` bytes. With a secret in
 * it, its real size would let the sandbox measure the value against the upload budget.
 */
void wire_count_head_as(struct wire *wire, size_t written, size_t counted);

/* Notes the result of a system call on the socket. `ready` is `readable` or `writable`. */
void wire_note_error(struct wire *wire, bool *ready);

/* Advances the TLS handshake. True once it is complete. */
bool wire_handshake(struct wire *wire);

/* Fails each wire that the present rules no longer allow. */
void wires_review(struct gateway *gateway);
