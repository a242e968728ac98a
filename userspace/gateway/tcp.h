/* TCP connections, as they arrive: each is judged, then given to the part that serves it. */
#pragma once

#include "gateway/gateway.h"

/* Takes over the listener to which the sandbox's connections are steered. */
int tcp_listen(struct gateway *gateway, int fd);

/* Takes over the socket on which connections to published ports arrive, as pairs of sockets. */
int tcp_listen_published(struct gateway *gateway, int fd);
