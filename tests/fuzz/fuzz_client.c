/*
 * A whole client connection to the forwarder, in HTTP/1.1 or HTTP/2. There are no rules, so every
 * request is refused and nothing is dialled; when the client goes, nothing may be left.
 */
#include "gateway/client.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fuzz.h"

static struct gateway gateway;

static void settle(void)
{
    for (int turn = 0; turn < 3; turn++)
        event_base_loop(gateway.loop, EVLOOP_NONBLOCK);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int ends[2];

    if (!gateway.loop) {
        signal(SIGPIPE, SIG_IGN);
        gateway.loop = event_base_new();
        REQUIRE(report_open(&gateway, open("/dev/null", O_WRONLY | O_CLOEXEC)) == 0);
    }
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    struct wire *wire = wire_new(&gateway, ends[0], NULL);
    wire->counted = true;
    gateway.clients++;
    client_serve(wire, &(struct route){0});
    send(ends[1], data, size / 2, 0);
    settle();
    send(ends[1], data + size / 2, size - size / 2, 0);
    settle();
    close(ends[1]);
    settle();
    REQUIRE(gateway.clients == 0 && gateway.exchanges == 0);
    return 0;
}
