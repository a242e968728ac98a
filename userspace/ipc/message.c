#include "ipc/message.h"

#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/event.h"
#include "base/fd.h"

#define INLINE_MAX 32768
#define IN_FILE '@' /* the whole of a message whose text is in its last descriptor */

union rights {
    struct cmsghdr header;
    char room[CMSG_SPACE(MESSAGE_FDS_MAX * sizeof(int))];
};

void message_free(struct message *message)
{
    json_decref(TAKE(message->json));
    while (message->fd_count > 0)
        fd_close(&message->fds[--message->fd_count]);
}

int message_pair(int ends[2])
{
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno("cannot make a socket pair");
    return 0;
}

static int send_bytes(int socket, struct iovec bytes, const int *fds, size_t fd_count)
{
    union rights rights = {0};
    struct msghdr message = {.msg_iov = &bytes, .msg_iovlen = 1};

    if (fd_count) {
        rights.header = (struct cmsghdr){CMSG_LEN(fd_count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(&rights.header), fds, fd_count * sizeof(int));
        message.msg_control = &rights;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
    }
    if (sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0)
        return 0;
    if (errno == EAGAIN)
        return fail(EAGAIN, "it has too many requests waiting");
    return errno == EPIPE || errno == ECONNRESET ? fail(EPIPE, "it ended unexpectedly")
                                                 : fail_errno("cannot reach it");
}

int message_send(int socket, json_t *json, const int *fds, size_t fd_count)
{
    SCOPED_FREE char *text = json ? json_dumps(json, JSON_COMPACT) : NULL;
    int all[MESSAGE_FDS_MAX];

    json_decref(json);
    NEED(text);
    size_t size = strlen(text);
    if (size <= INLINE_MAX)
        return send_bytes(socket, (struct iovec){text, size}, fds, fd_count);
    SCOPED_FD file = memfd_create("bailey-message", MFD_CLOEXEC);
    if (file < 0)
        return fail_errno("cannot make a memory file");
    TRY(fd_write_all(file, text, size));
    for (size_t i = 0; i < fd_count; i++)
        all[i] = fds[i];
    all[fd_count] = file;
    return send_bytes(socket, (struct iovec){&(char){IN_FILE}, 1}, all, fd_count + 1);
}

static int load_file(struct message *message, size_t limit)
{
    SCOPED_FD file = message->fd_count ? message->fds[--message->fd_count] : -1;
    SCOPED_ARENA arena = {0};
    struct blob text;

    /* Only a memory file has seals, and reading any other kind might wait. */
    if (fcntl(file, F_GET_SEALS) < 0 || lseek(file, 0, SEEK_SET) < 0)
        return fail(EBADMSG, "a message is malformed");
    int result = fd_read_all(&arena, file, limit, &text);
    if (result == -EFBIG)
        return fail(EMSGSIZE, "the request is larger than %zu KiB", limit >> 10);
    TRY(result);
    message->json = json_loadb(text.data, text.size, 0, NULL);
    return 0;
}

int message_receive(int socket, size_t limit, struct message *out)
{
    static char text[INLINE_MAX];
    union rights rights;
    struct msghdr message = {.msg_iov = &(struct iovec){text, sizeof(text)},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = sizeof(rights)};
    ssize_t got = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

    /*
     * If the peer closed with our messages unread, ECONNRESET comes first, and its messages can
     * still be read.
     */
    if (got < 0 && errno == ECONNRESET)
        got = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got < 0 && errno == EAGAIN)
        return -EAGAIN;
    *out = (struct message){0};
    if (got < 0 && errno != ECONNRESET)
        return fail_errno("cannot read a message");
    if (got >= 0 && CMSG_FIRSTHDR(&message) && rights.header.cmsg_type == SCM_RIGHTS) {
        out->fd_count = (rights.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(out->fds, CMSG_DATA(&rights.header), out->fd_count * sizeof(int));
    }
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

int message_await(int socket, int milliseconds, struct message *out)
{
    int ready = TEMP_FAILURE_RETRY(poll(&(struct pollfd){socket, POLLIN, 0}, 1, milliseconds));

    if (ready <= 0)
        return ready ? fail_errno("cannot wait for it") : fail(ETIMEDOUT, "it does not answer");
    return message_receive(socket, MESSAGE_BYTES_MAX, out);
}

int message_answer(int socket, int result, json_t *json, const int *fds, size_t fd_count)
{
    if (result >= 0)
        return message_send(socket, json ? json : json_object(), fds, fd_count);
    json_decref(json);
    json = json_pack("{so si}", "failure", json_utf8(error_message()), "code", -result);
    return message_send(socket, json, NULL, 0);
}

int message_failure(const json_t *answer)
{
    const char *failure = json_member(answer, "failure");
    uint64_t code = json_count(answer, "code");

    return failure ? fail(code && code <= ERRNO_MAX ? (int)code : EIO, "%s", failure) : 0;
}

int message_await_answer(int socket, int milliseconds, struct message *out)
{
    TRY(message_await(socket, milliseconds, out));
    return message_failure(out->json) < 0 ? -EREMOTEIO : 0;
}
