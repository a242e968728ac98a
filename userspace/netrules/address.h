/* Address rules and destinations: their text, and their kind. */
#pragma once

#include "base/macros.h"
#include "match_net.h"

struct address_rule {
    union bly_address network;
    uint8_t prefix; /* of 128 bits, for IPv4 too */
    uint16_t port;  /* 0 for every port */
    bool tcp, udp;
};

/*
 * Reads [tcp://|udp://]ADDRESS[/LENGTH][:PORT]. Without a scheme an allow rule means TCP and a
 * deny rule means both. A host name is -EPROTONOSUPPORT.
 */
int address_rule_parse(const char *text, bool allows, struct address_rule *out);

/* Reads one address with its port. */
int destination_parse(const char *text, struct bly_destination *out);

#define DESTINATION_TEXT_SIZE 80

/* Writes a destination in the form that an allow rule takes. */
void destination_format(const struct bly_destination *to, char text[DESTINATION_TEXT_SIZE]);

/* The documentation ranges count as public. */
bool address_is_public(const union bly_address *address);
