#include "netrules/address.h"

#include <arpa/inet.h>
#include <ctype.h>

#include "base/error.h"
#include "base/text.h"

/* Room for the longest rule that can be valid. */
#define RULE_SIZE 96

struct parts {
    char *address, *prefix, *port;
};

/* Ends `text` at its first `mark`, and returns what followed. */
static char *cut(char *text, char mark)
{
    char *at = strchr(text, mark);

    if (at)
        *at++ = '\0';
    return at;
}

static bool split(char *text, struct parts *parts)
{
    *parts = (struct parts){.address = text};
    if (*text != '[') {
        /* Without brackets, IPv6 can have a port only after a prefix length. */
        parts->prefix = cut(text, '/');
        if (parts->prefix)
            parts->port = cut(parts->prefix, ':');
        else if (strchr(text, ':') == strrchr(text, ':'))
            parts->port = cut(text, ':');
        return true;
    }
    char *rest = cut(++parts->address, ']');
    if (!rest)
        return false;
    parts->port = cut(rest, ':');
    parts->prefix = cut(parts->address, '/');
    if (*rest == '/' && !parts->prefix)
        parts->prefix = rest + 1;
    else if (*rest)
        return false;
    return true;
}

static bool read_number(const char *text, unsigned low, unsigned high, unsigned *out)
{
    size_t digits = strspn(text, "0123456789");

    *out = 0;
    for (size_t i = 0; i < digits && i < 6; i++)
        *out = *out * 10 + (text[i] - '0');
    return digits > 0 && digits < 6 && !text[digits] && *out >= low && *out <= high;
}

static int not_an_address(const char *text, const char *address)
{
    if (address[strspn(address, "0123456789.")] == '\0' || strchr(address, ':'))
        return fail(EINVAL, "'%s' is not an address such as 192.0.2.0/24:443 or [2001:db8::7]:443",
                    text);
    return fail(EPROTONOSUPPORT, "'%s' is not an address", text);
}

static int parse_network(const char *text, const struct parts *parts, struct address_rule *rule)
{
    uint32_t ipv4;
    unsigned bits = 128;

    if (inet_pton(AF_INET, parts->address, &ipv4) == 1) {
        rule->network = bly_from_ipv4(ipv4);
        bits = 32;
    } else if (inet_pton(AF_INET6, parts->address, &rule->network) != 1) {
        return not_an_address(text, parts->address);
    }
    unsigned prefix = bits;
    if (parts->prefix && !read_number(parts->prefix, 0, bits, &prefix))
        return fail(EINVAL, "'%s': the prefix length must be from 0 to %u", text, bits);
    rule->prefix = prefix + 128 - bits;

    union bly_address network = bly_network(&rule->network, rule->prefix);
    if (memcmp(network.byte, rule->network.byte, sizeof(network.byte)) != 0)
        return fail(EINVAL, "'%s' has bits set beyond its prefix; give the network or one address",
                    text);
    return 0;
}

static int parse(const char *text, bool both_protocols, struct address_rule *out)
{
    struct address_rule rule = {.tcp = true, .udp = both_protocols};
    const char *rest = text;
    char copy[RULE_SIZE];
    struct parts parts;
    unsigned port = 0;

    if (strncasecmp(text, "tcp://", 6) == 0 || strncasecmp(text, "udp://", 6) == 0) {
        rule.udp = tolower((unsigned char)*text) == 'u';
        rule.tcp = !rule.udp;
        rest += 6;
    }
    if (snprintf(copy, sizeof(copy), "%s", rest) >= RULE_SIZE || strstr(rest, "://"))
        return not_an_address(text, "name");
    if (!split(copy, &parts))
        return not_an_address(text, "");
    TRY(parse_network(text, &parts, &rule));
    if (parts.port && !read_number(parts.port, 1, 65535, &port))
        return fail(EINVAL, "'%s': the port must be a number from 1 to 65535", text);
    rule.port = port;
    *out = rule;
    return 0;
}

int address_rule_parse(const char *text, bool allows, struct address_rule *out)
{
    struct address_rule rule;

    TRY(parse(text, !allows, &rule));
    if (allows && rule.prefix == 128 && bly_is_metadata(&rule.network))
        return fail(EPERM, "'%s' is a cloud metadata address, which no policy can allow", text);
    *out = rule;
    return 0;
}

int destination_parse(const char *text, struct bly_destination *out)
{
    struct address_rule rule;

    TRY(parse(text, false, &rule));
    if (rule.prefix != 128 || rule.port == 0)
        return fail(EINVAL, "'%s' must be one address and a port, such as 192.0.2.7:443", text);
    *out = (struct bly_destination){
        .address = rule.network, .port = rule.port, .protocol = rule.udp ? BLY_UDP : BLY_TCP};
    return 0;
}

void destination_format(const struct bly_destination *to, char text[DESTINATION_TEXT_SIZE])
{
    bool ipv4 = bly_is_ipv4(&to->address);
    char address[INET6_ADDRSTRLEN] = "";

    inet_ntop(ipv4 ? AF_INET : AF_INET6, &to->address.byte[ipv4 ? 12 : 0], address,
              sizeof(address));
    if (to->protocol != BLY_TCP && to->protocol != BLY_UDP)
        snprintf(text, DESTINATION_TEXT_SIZE, "%s (protocol %u)", address, to->protocol);
    else
        snprintf(text, DESTINATION_TEXT_SIZE, ipv4 ? "%s%s:%u" : "%s[%s]:%u",
                 to->protocol == BLY_UDP ? "udp://" : "", address, to->port);
}

static bool is_public_ipv4(uint32_t address)
{
    static const struct {
        uint32_t network;
        unsigned prefix;
    } special[] = {
        {BLY_IPV4(0, 0, 0, 0), 8},    {BLY_IPV4(10, 0, 0, 0), 8},     {BLY_IPV4(100, 64, 0, 0), 10},
        {BLY_IPV4(127, 0, 0, 0), 8},  {BLY_IPV4(169, 254, 0, 0), 16}, {BLY_IPV4(172, 16, 0, 0), 12},
        {BLY_IPV4(192, 0, 0, 0), 24}, {BLY_IPV4(192, 168, 0, 0), 16}, {BLY_IPV4(198, 18, 0, 0), 15},
        {BLY_IPV4(224, 0, 0, 0), 3},
    };

    ARRAY_EACH (range, special)
        if ((address ^ range->network) >> (32 - range->prefix) == 0)
            return false;
    return true;
}

bool address_is_public(const union bly_address *address)
{
    uint64_t high = BLY_BE64(address->half[0]);

    if (bly_is_ipv4(address) || (high == 0x0064ff9b00000000 && address->word[2] == 0))
        return is_public_ipv4(BLY_BE32(address->word[3]));
    if (high >> 48 == 0x2002) /* 6to4 */
        return is_public_ipv4((uint32_t)(high >> 16));
    return high >> 61 == 1 && high >> 32 != 0x20010000; /* global unicast, but not Teredo */
}
