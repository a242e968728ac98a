#include "ipc/packet.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/event.h"
#include "base/fd.h"
#include "ipc/rights.h"

#define INLINE_MAX 32768
#define IN_FILE '@' /* the whole of a packet whose text is in its last descriptor */
#define ERRNO_MAX 4095

int packet_pair(int ends[2])
{
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno("cannot make a socket pair");
    return 0;
}

static int send_bytes(int socket, struct iovec bytes, const int *fds, size_t fd_count)
{
    union rights rights = {0};
    struct msghdr message = {.msg_iov = &bytes, .msg_iovlen = 1};

    rights_attach(&message, &rights, fds, fd_count);
    if (sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0)
        return 0;
    if (errno == EAGAIN)
        return fail(EAGAIN, "it has too many requests waiting");
    return errno == EPIPE || errno == ECONNRESET ? fail(EPIPE, "it ended unexpectedly")
                                                 : fail_errno("cannot reach it");
}

int packet_send(int socket, json_t *json, const int *fds, size_t fd_count)
{
    SCOPED_FREE char *text = json ? json_dumps(json, JSON_COMPACT) : NULL;
    int all[PARCEL_FDS_MAX];

    json_decref(json);
    NEED(text);
    size_t size = strlen(text);
    if (size <= INLINE_MAX)
        return send_bytes(socket, (struct iovec){text, size}, fds, fd_count);
    SCOPED_FD file = memfd_create("bailey-packet", MFD_CLOEXEC);
    if (file < 0)
        return fail_errno("cannot make a memory file");
    TRY(fd_write_all(file, text, size));
    for (size_t i = 0; i < fd_count; i++)
        all[i] = fds[i];
    all[fd_count] = file;
    return send_bytes(socket, (struct iovec){&(char){IN_FILE}, 1}, all, fd_count + 1);
}

static int load_file(struct parcel *parcel, size_t limit)
{
    SCOPED_FD file = parcel->fd_count ? parcel->fds[--parcel->fd_count] : -1;
    SCOPED_ARENA arena = {0};
    struct blob text;

    /* Only a memory file has seals, and reading any other kind might wait. */
    if (fcntl(file, F_GET_SEALS) < 0 || lseek(file, 0, SEEK_SET) < 0)
        return fail(EBADMSG, "a message is malformed");
    int result = fd_read_all(&arena, file, limit, &text);
    if (result == -EFBIG)
        return fail(EMSGSIZE, "the request is larger than %zu KiB", limit >> 10);
    TRY(result);
    parcel->json = json_loadb(text.data, text.size, 0, NULL);
    return 0;
}

int packet_receive(int socket, size_t limit, struct parcel *out)
{
    static char text[INLINE_MAX];
    union rights rights;
    struct msghdr message = {.msg_iov = &(struct iovec){text, sizeof(text)},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = sizeof(rights)};
    ssize_t got = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

    /* A peer that left ours unread is reported first, and what it sent is still there. */
    if (got < 0 && errno == ECONNRESET)
        got = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got < 0 && errno == EAGAIN)
        return -EAGAIN;
    *out = (struct parcel){0};
    if (got < 0 && errno != ECONNRESET)
        return fail_errno("cannot read a message");
    if (got >= 0)
        rights_take(&message, out);
    if (got <= 0)
        return fail(EPIPE, "it ended unexpectedly");
    if (message.msg_flags & (MSG_TRUNC | MSG_CTRUNC))
        return fail(EBADMSG, "a message was cut short, or descriptors ran out");
    if (got == 1 && *text == IN_FILE)
        TRY(load_file(out, limit));
    else
        out->json = json_loadb(text, got, 0, NULL);
    return json_is_object(out->json) ? 0 : fail(EBADMSG, "a message is malformed");
}

int packet_answer(int socket, int result, json_t *json, const int *fds, size_t fd_count)
{
    if (result >= 0)
        return packet_send(socket, json ? json : json_object(), fds, fd_count);
    json_decref(json);
    json_t *text = json_string(error_message());
    json =
        json_pack("{so si}", "failure", text ? text : json_text(error_message()), "code", -result);
    return packet_send(socket, json, NULL, 0);
}

int packet_failure(const json_t *answer)
{
    const char *failure = json_member(answer, "failure");
    uint64_t code = json_count(answer, "code");

    return failure ? fail(code && code <= ERRNO_MAX ? (int)code : EIO, "%s", failure) : 0;
}
