/* Host names, URLs, and the rules that are written with them. */
#pragma once

#include "base/macros.h"

#define HOST_NAME_SIZE 254

/* The host's own loopback, and the endpoint for clients that cannot take a CA. */
#define HOST_LOOPBACK_NAME "host.bailey.internal"
#define HOST_FORWARDER_NAME "host-proxy"
#define HOST_FORWARDER_PORT 9090

#define HOST_PATH_MAX 1024 /* bytes in the path of a rule */

enum scheme {
    SCHEME_NONE,
    SCHEME_TCP,
    SCHEME_UDP,
    SCHEME_HTTP,
    SCHEME_HTTPS,
};

/*
 * Writes the canonical form of a name: lower case, with no final dot. False for anything but
 * letters, digits, '-' and '_' in labels, and for what a resolver might read as an address.
 */
bool host_name_read(const char *text, size_t length, char name[HOST_NAME_SIZE]);

struct url {
    enum scheme scheme;
    char name[HOST_NAME_SIZE];
    bool wildcard;    /* "*." came before the name */
    uint16_t port;    /* 0 where none is written */
    const char *path; /* the rest of the text: empty, or from its '/', '?' or '#' */
};

/* Reads [SCHEME://][*.]NAME[:PORT][PATH]. The result points into `text`. */
int url_parse(const char *text, struct url *out);

/* The port that is written, else that of the scheme, else 0. */
uint16_t url_port(const struct url *url);

struct host_rule {
    struct url url;
    struct blob methods; /* divided by commas; empty for every method */
    const char *path;    /* a pattern; null in a rule for the whole host */
};

/* Whether a rule can name this method: a token of HTTP that has capitals and no other letters. */
bool method_is_valid(struct blob method);

/* Whether a net rule is one for host_rule_parse(), and not an address rule. */
bool host_rule_is(const char *text);

/* Reads a URL, or METHOD[,METHOD...] URL. The result points into `text`. */
int host_rule_parse(const char *text, struct host_rule *out);
