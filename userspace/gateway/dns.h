/* The sandbox's resolver. It answers from the rules alone, and passes no query on. */
#pragma once

#include "gateway/dns_message.h"
#include "gateway/wire.h"

#define DNS_PORT 53

/* Returns the size of the reply, or 0 where none is due. */
size_t dns_answer(struct gateway *gateway, const uint8_t *query, size_t size,
                  uint8_t reply[DNS_REPLY_MAX]);

/* Takes over a TCP connection. */
void dns_serve(struct wire *client);
