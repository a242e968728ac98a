/* Who is at the other end of a unix socket. */
#pragma once

#include <sys/socket.h>

/* A peer in another user namespace, as every process of a sandbox is, is -EPERM. */
int peer_identify(int socket, struct ucred *out);
