/* The host's own HTTP proxy, as HTTPS_PROXY and NO_PROXY describe it. */
#pragma once

#include "gateway/names.h"
#include "gateway/needle.h"

struct proxy {
    struct name host;
    bool is_address;
    union bly_address address;
    uint16_t port;
    const char *credentials;   /* in base64; null without any */
    const char *authorization; /* the value of the header that has them */
    struct needle needle;      /* finds them in a reply */
    const char *exceptions;
};

/* Reads [http://][USER:PASSWORD@]HOST[:PORT][/]. No error quotes it: it may hold a password. */
int proxy_parse(struct arena *arena, const char *url, const char *exceptions, struct proxy **out);

/* Whether a TCP connection to the name goes through `proxy`, which may be null. */
bool proxy_serves(const struct proxy *proxy, const char *name, uint16_t port);

int proxy_write_request(const struct proxy *proxy, const char *name, uint16_t port,
                        struct evbuffer *out);

/* Whether a proxy that refused CONNECT with this status may still take a plain HTTP request. */
bool proxy_may_relay(int status, uint16_t port);

/* Removes the proxy's reply and returns its status; 0 until it is whole, -1 if it is not HTTP. */
int proxy_read_reply(struct evbuffer *in);
