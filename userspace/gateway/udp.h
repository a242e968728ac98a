/* Datagrams from the sandbox: its DNS queries, and flows that a udp:// rule allows. */
#pragma once

#include "gateway/gateway.h"

/* Takes over the socket at which one family's datagrams arrive, and the raw one for replies. */
int udp_listen(struct gateway *gateway, int fd, int raw_fd);
