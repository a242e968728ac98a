/* The stream between a supervisor and an init. */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "init/channel.h"

static void check_round_trip(const struct message *message)
{
    struct message again = {0};
    struct exec_request request;

    if (exec_request_unpack(message, &request) < 0)
        return;
    if (exec_request_pack(&request, &again) < 0 || again.size != message->size ||
        memcmp(again.bytes, message->bytes, again.size) != 0)
        abort();
    free(again.bytes);
    free(request.arguments);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct message message;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) < 0)
        abort();
    send(ends[0], data, size, MSG_DONTWAIT);
    close(ends[0]);
    while (channel_receive(ends[1], &message) == 0) {
        check_round_trip(&message);
        message_release(&message);
    }
    close(ends[1]);
    return 0;
}
