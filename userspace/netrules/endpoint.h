/* Converts between destinations and socket addresses. */
#pragma once

#include <netinet/in.h>
#include <string.h>

#include "match_net.h"

union endpoint {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

static inline union endpoint endpoint_of(const union bly_address *address, uint16_t port)
{
    union endpoint endpoint = {.ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};

    if (bly_is_ipv4(address)) {
        endpoint.ipv4.sin_family = AF_INET;
        endpoint.ipv4.sin_addr.s_addr = address->word[3];
    } else {
        memcpy(&endpoint.ipv6.sin6_addr, address, sizeof(*address));
    }
    return endpoint;
}

static inline struct bly_destination endpoint_destination(const union endpoint *endpoint,
                                                          uint8_t protocol)
{
    struct bly_destination to = {.port = ntohs(endpoint->ipv4.sin_port), .protocol = protocol};

    if (endpoint->any.sa_family == AF_INET)
        to.address = bly_from_ipv4(endpoint->ipv4.sin_addr.s_addr);
    else
        memcpy(&to.address, &endpoint->ipv6.sin6_addr, sizeof(to.address));
    return to;
}

static inline union bly_address address_loopback(bool ipv4)
{
    return ipv4 ? bly_from_ipv4(htonl(INADDR_LOOPBACK)) : (union bly_address){.byte[15] = 1};
}
