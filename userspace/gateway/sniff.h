/* What the first bytes of a client say about the host that it really wants. */
#pragma once

#include "netrules/url.h"

#define SNIFF_BYTES_MAX 32768

enum sniffed {
    SNIFF_PARTIAL_TLS,  /* more is needed, and until then nothing may be sent on */
    SNIFF_PARTIAL_TEXT, /* more is needed, but no server could take this for a request */
    SNIFF_TLS,          /* a whole ClientHello */
    SNIFF_HTTP,
    SNIFF_OTHER,
    SNIFF_MALFORMED,
};

/* For SNIFF_TLS, `name` is the server name, or empty if there is none. */
enum sniffed sniff(const uint8_t *data, size_t size, char name[HOST_NAME_SIZE]);
