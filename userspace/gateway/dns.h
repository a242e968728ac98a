/*
 * The sandbox's resolver. It answers from the rules, and passes no query on. For a pod, whose
 * search domains make it try many names, it first finds out whether an allowed name exists.
 */
#pragma once

#include "gateway/dns_message.h"
#include "gateway/wire.h"

#define DNS_PORT 53

bool dns_is_ours(const struct gateway *gateway, const struct bly_destination *dialled);

/* The name that must be resolved before the query is answered, or null. */
struct name *dns_awaits(struct gateway *gateway, const uint8_t *query, size_t size);

/* Returns the size of the reply, or 0 where none is due. */
size_t dns_answer(struct gateway *gateway, const uint8_t *query, size_t size,
                  uint8_t reply[DNS_REPLY_MAX]);

/* Takes over a TCP connection. */
void dns_serve(struct wire *client);
