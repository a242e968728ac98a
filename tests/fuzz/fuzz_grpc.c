/* A client's connection to the agent: HTTP/2, gRPC's framing, and each method up to its request. */
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/frontend/connection.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct event_base *loop;
    int client[2], link[2];

    loop = loop ?: event_base_new();
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, client) == 0);
    REQUIRE(message_pair(link) == 0);
    struct connection connection = {.loop = loop, .fd = client[0], .link = link[0], .patience = 1};
    REQUIRE(connection_open(&connection) == 0);
    connection_receive(&connection, (const uint8_t *)NGHTTP2_CLIENT_MAGIC,
                       NGHTTP2_CLIENT_MAGIC_LEN);
    for (size_t at = 0, step = 1; at < size && !connection.ended; at += step, step += 7)
        connection_receive(&connection, data + at, size - at < step ? size - at : step);
    connection_close(&connection);
    REQUIRE(connection.buffered == 0);

    /* What reaches root is always a request with one socket, and never a policy's text. */
    for (int result = 0; result == 0;) {
        SCOPED_MESSAGE request = {0};

        result = message_receive(link[1], MESSAGE_BYTES_MAX, &request);
        REQUIRE(result == -EAGAIN || (result == 0 && request.fd_count == 1));
        REQUIRE(!json_object_get(json_object_get(request.json, "policy"), "text"));
    }
    for (int i = 0; i < 2; i++) {
        close(client[i]);
        close(link[i]);
    }
    return 0;
}
