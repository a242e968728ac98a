/* What `bailey verify` and its servers agree on. */
#pragma once

#define FIXTURE_SECRET "not-a-real-key-0123456789"
#define FIXTURE_BASIC "dXNlcjpub3QtYS1yZWFsLWtleS0wMTIzNDU2Nzg5" /* user:SECRET in base64 */
#define FIXTURE_GOT_SECRET "the-server-got-the-key"

/* Every name has the first two, but for private.test and loop.test. */
#define FIXTURE_LISTED "192.0.2.10"
#define FIXTURE_LISTED6 "2001:db8::10"
#define FIXTURE_UNLISTED "192.0.2.20"
#define FIXTURE_UNLISTED6 "2001:db8::20"
#define FIXTURE_PRIVATE "10.0.0.10"
#define FIXTURE_LINK_LOCAL "169.254.7.7"

enum fixture_port {
    PORT_ECHO = 7,
    PORT_OTHER_ECHO = 9,
    PORT_DNS = 53,
    PORT_HTTP = 80,
    PORT_HTTPS = 443,
    PORT_FORWARDER = 9090,
};
