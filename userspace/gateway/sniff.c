#include "gateway/sniff.h"

#include <ctype.h>
#include <string.h>

#include "gateway/cursor.h"
#include "gateway/flow.h"

#define RECORD_FIRST_TYPE 20
#define RECORD_HANDSHAKE 22
#define RECORD_LAST_TYPE 24
#define CLIENT_HELLO 1
#define EXTENSION_SERVER_NAME 0

/* nginx refuses an unknown method and keeps the connection, so a long one must not pass unread. */
#define METHOD_MAX 16384

/* With two names, we and the server might each believe a different one. */
static bool read_server_name(struct cursor extension, char name[HOST_NAME_SIZE])
{
    struct cursor list = cursor_block(&extension, 2);
    bool is_host = cursor_number(&list, 1) == 0;
    struct cursor text = cursor_block(&list, 2);

    return !*name && is_host && !list.failed && list.left == 0 && extension.left == 0 &&
           host_name_read((const char *)text.at, text.left, name);
}

static enum sniffed read_hello(struct cursor hello, char name[HOST_NAME_SIZE])
{
    cursor_take(&hello, 2 + 32); /* version and random */
    cursor_block(&hello, 1);     /* session */
    cursor_block(&hello, 2);     /* cipher suites */
    cursor_block(&hello, 1);     /* compression methods */
    if (!hello.failed && hello.left == 0)
        return SNIFF_TLS;
    struct cursor extensions = cursor_block(&hello, 2);
    while (extensions.left > 0) {
        uint64_t type = cursor_number(&extensions, 2);
        struct cursor extension = cursor_block(&extensions, 2);

        if (type == EXTENSION_SERVER_NAME && !read_server_name(extension, name))
            return SNIFF_MALFORMED;
    }
    return extensions.failed || hello.left > 0 ? SNIFF_MALFORMED : SNIFF_TLS;
}

/* A hello may be cut into many records, which is an old way past filters. */
static enum sniffed sniff_tls(struct cursor stream, char name[HOST_NAME_SIZE])
{
    uint8_t joined[SNIFF_BYTES_MAX];
    size_t size = 0;

    while (stream.left > 0) {
        if (cursor_number(&stream, 1) != RECORD_HANDSHAKE)
            return SNIFF_MALFORMED;
        cursor_take(&stream, 2);
        struct cursor record = cursor_block(&stream, 2);
        if (record.failed)
            break;
        memcpy(joined + size, record.at, record.left);
        size += record.left;

        struct cursor message = {.at = joined, .left = size};
        if (cursor_number(&message, 1) != CLIENT_HELLO)
            return SNIFF_MALFORMED;
        struct cursor hello = cursor_block(&message, 3);
        if (!hello.failed)
            return read_hello(hello, name);
    }
    return SNIFF_PARTIAL_TLS;
}

/* Generous, because whatever a lenient server would take for a request must be judged as one. */
static enum sniffed sniff_text(const uint8_t *data, size_t size)
{
    size_t at = 0;

    while (at < size && isspace(data[at]))
        at++;
    size_t method = at;
    while (at < size && is_token((struct blob){(const char *)data + at, 1}) &&
           at - method < METHOD_MAX)
        at++;
    if (at == size)
        return SNIFF_PARTIAL_TEXT;
    if (at == method || !isspace(data[at]))
        return SNIFF_OTHER;
    for (; at < size && data[at] != '\n'; at++)
        if (isspace(data[at]) && size - at > 5 &&
            strncasecmp((const char *)data + at + 1, "HTTP/", 5) == 0)
            return SNIFF_HTTP;
    return at == size ? SNIFF_PARTIAL_TEXT : SNIFF_OTHER;
}

enum sniffed sniff(const uint8_t *data, size_t size, char name[HOST_NAME_SIZE])
{
    bool at_limit = size >= SNIFF_BYTES_MAX;
    enum sniffed result;

    *name = '\0';
    size = at_limit ? SNIFF_BYTES_MAX : size;
    if (size > 0 && data[0] >= RECORD_FIRST_TYPE && data[0] <= RECORD_LAST_TYPE &&
        (size == 1 || data[1] == 3))
        result =
            size == 1 ? SNIFF_PARTIAL_TLS : sniff_tls((struct cursor){data, size, false}, name);
    else
        result = sniff_text(data, size);
    return at_limit && result <= SNIFF_PARTIAL_TEXT ? SNIFF_MALFORMED : result;
}
