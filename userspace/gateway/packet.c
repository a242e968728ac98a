#include "gateway/packet.h"

#include <netinet/icmp6.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>
#include <string.h>

#define HOPS 64
#define ICMP_HEADER_SIZE 8

static uint64_t add_words(uint64_t sum, const void *data, size_t size)
{
    const uint8_t *bytes = data;

    for (size_t i = 0; i < size; i++)
        sum += i % 2 ? bytes[i] : bytes[i] << 8;
    return sum;
}

static uint16_t checksum(uint64_t sum)
{
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return sum == 0xffff ? 0xffff : htons((uint16_t)~sum);
}

/* The prefix of a mapped IPv4 address adds nothing to this sum, so it serves both families. */
static uint64_t pseudo_header(const struct datagram *ends, uint8_t protocol, size_t size)
{
    return add_words(add_words(protocol + size, &ends->client.address, 16), &ends->server.address,
                     16);
}

/* The kernel fills in the checksum of an IPv4 header. */
static size_t write_ip(uint8_t *out, const union bly_address *from, const union bly_address *to,
                       uint8_t protocol, size_t size)
{
    struct iphdr ipv4 = {.version = 4,
                         .ihl = 5,
                         .tot_len = htons(sizeof(ipv4) + size),
                         .ttl = HOPS,
                         .protocol = protocol,
                         .saddr = from->word[3],
                         .daddr = to->word[3]};
    struct ip6_hdr ipv6 = {.ip6_flow = htonl(6U << 28),
                           .ip6_plen = htons(size),
                           .ip6_nxt = protocol,
                           .ip6_hlim = HOPS};

    if (bly_is_ipv4(to))
        return (uint8_t *)mempcpy(out, &ipv4, sizeof(ipv4)) - out;
    memcpy(&ipv6.ip6_src, from, sizeof(*from));
    memcpy(&ipv6.ip6_dst, to, sizeof(*to));
    return (uint8_t *)mempcpy(out, &ipv6, sizeof(ipv6)) - out;
}

size_t packet_reply(const struct datagram *ends, struct blob payload,
                    uint8_t out[PACKET_HEADERS_MAX])
{
    size_t size = sizeof(struct udphdr) + payload.size;
    size_t at = write_ip(out, &ends->server.address, &ends->client.address, IPPROTO_UDP, size);
    struct udphdr udp = {
        .source = htons(ends->server.port), .dest = htons(ends->client.port), .len = htons(size)};
    uint64_t sum = add_words(pseudo_header(ends, IPPROTO_UDP, size), &udp, sizeof(udp));

    udp.check = checksum(add_words(sum, payload.data, payload.size));
    memcpy(out + at, &udp, sizeof(udp));
    return at + sizeof(udp);
}

size_t packet_unreachable(const struct datagram *ends, uint8_t out[PACKET_HEADERS_MAX])
{
    bool ipv4 = bly_is_ipv4(&ends->client.address);
    uint8_t protocol = ipv4 ? IPPROTO_ICMP : IPPROTO_ICMPV6;
    uint8_t icmp[ICMP_HEADER_SIZE + PACKET_HEADERS_MAX] = {
        ipv4 ? ICMP_DEST_UNREACH : ICMP6_DST_UNREACH,
        ipv4 ? ICMP_PORT_UNREACH : ICMP6_DST_UNREACH_NOPORT};
    /* It quotes the head of the client's own datagram. */
    const struct datagram sent = {.client = ends->server, .server = ends->client};
    size_t size = ICMP_HEADER_SIZE + packet_reply(&sent, (struct blob){0}, icmp + ICMP_HEADER_SIZE);
    uint16_t sum = checksum(add_words(ipv4 ? 0 : pseudo_header(ends, protocol, size), icmp, size));
    size_t at = write_ip(out, &ends->server.address, &ends->client.address, protocol, size);

    memcpy(icmp + 2, &sum, sizeof(sum));
    memcpy(out + at, icmp, size);
    return at + size;
}
