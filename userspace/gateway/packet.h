/*
 * Datagrams to the sandbox must come from the address and port that it sent to. No one socket
 * can do that, so they are built with their headers for a raw socket.
 */
#pragma once

#include "base/macros.h"
#include "match_net.h"

#define PACKET_HEADERS_MAX 96

struct datagram {
    struct bly_destination client, server;
};

/* Writes the IP and UDP headers that carry `payload` to the client, and returns their size. */
size_t packet_reply(const struct datagram *ends, struct blob payload,
                    uint8_t out[PACKET_HEADERS_MAX]);

/* Writes the whole ICMP message that makes the client's socket report a closed port. */
size_t packet_unreachable(const struct datagram *ends, uint8_t out[PACKET_HEADERS_MAX]);
