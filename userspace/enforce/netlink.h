/* Requests to the kernel's networking, sent several at a time. */
#pragma once

#include <libmnl/libmnl.h>

#include "base/macros.h"
#include "match_net.h"

#define LOOPBACK_INDEX 1

struct batch {
    _Alignas(struct nlmsghdr) char bytes[2048];
    struct nlmsghdr *last;
    unsigned answers; /* that the kernel owes */
    bool ipv4;
};

/* Starts a message, which becomes `last`, and returns its header of that size. */
void *batch_begin(struct batch *batch, uint16_t type, uint16_t flags, size_t header_size);

/* Sends it in this thread's network namespace. It returns the first failure, with no message. */
int batch_send(const struct batch *batch, int bus);

/* An address in the size of its family. */
struct blob address_bytes(const union bly_address *address);
