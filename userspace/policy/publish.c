#include "policy/publish.h"

#include <ctype.h>

static uint16_t read_port(const char **cursor)
{
    unsigned port = 0;

    while (isdigit((unsigned char)**cursor) && port <= UINT16_MAX)
        port = port * 10 + (*(*cursor)++ - '0');
    return port <= UINT16_MAX ? port : 0;
}

int publication_parse(const char *text, struct publication *out)
{
    const char *rest = text;
    uint16_t host_port = read_port(&rest), port = host_port;

    if (*rest == ':') {
        rest++;
        port = read_port(&rest);
    }
    if (*rest || !host_port || !port)
        return fail(EINVAL,
                    "'%s' is not HOSTPORT:PORT, such as 8080:3000; the host's side is "
                    "always 127.0.0.1",
                    text);
    out->host_port = host_port;
    out->port = port;
    return 0;
}
