/* TCP connections, as they arrive: each is judged, then given to the part that serves it. */
#pragma once

#include "gateway/gateway.h"
#include "ipc/message.h"

/* Takes over the listener to which TPROXY redirects the sandbox's connections. */
int tcp_listen(struct gateway *gateway, int fd);

/* Takes over both ends of a connection to a published port, or reports why it has no inner end. */
void tcp_join(struct gateway *gateway, struct message *message);
