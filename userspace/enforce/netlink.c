#include "enforce/netlink.h"

#include "base/error.h"

void *batch_begin(struct batch *batch, uint16_t type, uint16_t flags, size_t header_size)
{
    void *at = batch->last ? mnl_nlmsg_get_payload_tail(batch->last) : batch->bytes;

    batch->last = mnl_nlmsg_put_header(at);
    batch->last->nlmsg_type = type;
    batch->last->nlmsg_flags = NLM_F_REQUEST | flags;
    batch->answers += !!(flags & NLM_F_ACK);
    return mnl_nlmsg_put_extra_header(batch->last, header_size);
}

int batch_send(const struct batch *batch, int bus)
{
    struct mnl_socket *socket = mnl_socket_open2(bus, SOCK_CLOEXEC | SOCK_NONBLOCK);
    size_t size = (char *)mnl_nlmsg_get_payload_tail(batch->last) - batch->bytes;
    _Alignas(struct nlmsghdr) char answer[4096];

    if (!socket)
        return negative_errno();
    /* The kernel does the work within the send, so its answers are waiting. */
    int result = mnl_socket_sendto(socket, batch->bytes, size) < 0 ? negative_errno() : 0;
    for (unsigned i = 0; i < batch->answers && result == 0; i++) {
        ssize_t got = mnl_socket_recvfrom(socket, answer, sizeof(answer));

        if (got < 0 || mnl_cb_run(answer, got, 0, 0, NULL, NULL) < 0)
            result = negative_errno();
    }
    mnl_socket_close(socket);
    return result;
}

struct blob address_bytes(const union bly_address *address)
{
    size_t size = bly_is_ipv4(address) ? 4 : 16;

    return (struct blob){(const char *)address->byte + 16 - size, size};
}
