/* Where the sandbox's resolver listens, and its side of a TCP connection. lookup.h answers. */
#pragma once

#include "gateway/wire.h"

#define DNS_PORT 53

bool dns_is_ours(const struct gateway *gateway, const struct bly_destination *dialled);

/* Takes over a TCP connection. */
void dns_serve(struct wire *client);
