#include "init/channel.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct frame {
    uint32_t type;
    int32_t value;
    uint32_t size;
};

union control {
    struct cmsghdr header;
    char room[CMSG_SPACE(CHANNEL_FDS_MAX * sizeof(int))];
};

static int failure(void)
{
    return errno == ECONNRESET || errno <= 0 ? -EPIPE : -errno;
}

int channel_send(int channel, const struct message *message)
{
    struct frame frame = {message->type, message->value, message->size};
    struct iovec parts[] = {{&frame, sizeof(frame)}, {message->bytes, message->size}};
    struct msghdr header = {.msg_iov = parts, .msg_iovlen = 2};
    size_t fd_bytes = message->fd_count * sizeof(int);
    union control control;

    if (fd_bytes) {
        memset(&control, 0, sizeof(control));
        control.header.cmsg_len = CMSG_LEN(fd_bytes);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), message->fds, fd_bytes);
        header.msg_control = &control;
        header.msg_controllen = CMSG_SPACE(fd_bytes);
    }
    ssize_t sent = sendmsg(channel, &header, MSG_NOSIGNAL);
    if (sent < (ssize_t)sizeof(frame))
        return failure();
    for (size_t done = sent - sizeof(frame); done < message->size; done += sent) {
        sent = send(channel, message->bytes + done, message->size - done, MSG_NOSIGNAL);
        if (sent < 0)
            return failure();
    }
    return 0;
}

static int receive_bytes(int channel, struct message *message)
{
    if (message->size > CHANNEL_BYTES_MAX)
        return -E2BIG;
    message->bytes = calloc(message->size + 1, 1);
    if (!message->bytes)
        return -ENOMEM;
    for (size_t done = 0; done < message->size;) {
        ssize_t got = read(channel, message->bytes + done, message->size - done);

        if (got <= 0)
            return got == 0 ? -EPIPE : failure();
        done += got;
    }
    return 0;
}

int channel_receive(int channel, struct message *out)
{
    struct frame frame;
    union control control = {0};
    struct iovec part = {&frame, sizeof(frame)};
    struct msghdr header = {.msg_iov = &part,
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = CMSG_LEN(CHANNEL_FDS_MAX * sizeof(int))};
    struct message message = {0};
    ssize_t got = recvmsg(channel, &header, MSG_WAITALL | MSG_CMSG_CLOEXEC);

    if (got < 0)
        return failure();
    if (header.msg_controllen >= CMSG_LEN(0) && control.header.cmsg_type == SCM_RIGHTS) {
        message.fd_count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(message.fds, CMSG_DATA(&control.header), message.fd_count * sizeof(int));
    }
    int result = -EPIPE;
    if (got == sizeof(frame)) {
        message.type = frame.type;
        message.value = frame.value;
        message.size = frame.size;
        result = receive_bytes(channel, &message);
    }
    if (result < 0)
        message_release(&message);
    else
        *out = message;
    return result;
}

void message_release(struct message *message)
{
    free(message->bytes);
    message->bytes = NULL;
    while (message->fd_count)
        close(message->fds[--message->fd_count]);
}

static size_t measure(char *const *list, uint32_t *count)
{
    size_t size = 0;

    for (*count = 0; list[*count]; ++*count)
        size += strlen(list[*count]) + 1;
    return size;
}

static char *append(char *at, char *const *list)
{
    for (; *list; list++)
        at = stpcpy(at, *list) + 1;
    return at;
}

int exec_request_pack(const struct exec_request *request, struct message *message)
{
    char *const first[] = {(char *)request->folder, (char *)request->program, NULL};
    struct exec_head head;
    size_t size = sizeof(head) + measure(first, &head.argument_count);

    size += measure(request->arguments, &head.argument_count);
    size += measure(request->variables, &head.variable_count);
    if (size > CHANNEL_BYTES_MAX)
        return -E2BIG;
    char *bytes = malloc(size);
    if (!bytes)
        return -ENOMEM;
    memcpy(head.streams, request->streams, sizeof(head.streams));
    memcpy(bytes, &head, sizeof(head));
    append(append(append(bytes + sizeof(head), first), request->arguments), request->variables);
    message->bytes = bytes;
    message->size = size;
    return 0;
}

/* Points `list` at the next `count` strings. Null if the message ends before them. */
static char *split(char *at, const char *end, char **list, size_t count)
{
    for (size_t i = 0; at && i < count; i++) {
        list[i] = at;
        at = memchr(at, '\0', end - at);
        at = at ? at + 1 : NULL;
    }
    return at;
}

int exec_request_unpack(const struct message *message, struct exec_request *out)
{
    struct exec_head head;
    char *first[2] = {0};
    size_t passed = 0;

    if (message->size < sizeof(head))
        return -EBADMSG;
    memcpy(&head, message->bytes, sizeof(head));
    for (int stream = 0; stream < 3; stream++) {
        if (head.streams[stream] > STREAM_NULL)
            return -EBADMSG;
        passed += head.streams[stream] == STREAM_PASSED;
    }
    size_t count = (size_t)head.argument_count + head.variable_count;
    if (head.argument_count == 0 || count > message->size || passed != message->fd_count)
        return -EBADMSG;

    char **arguments = calloc(count + 2, sizeof(char *));
    if (!arguments)
        return -ENOMEM;
    char **variables = arguments + head.argument_count + 1;
    const char *end = message->bytes + message->size;
    char *at = split(message->bytes + sizeof(head), end, first, 2);
    at = split(split(at, end, arguments, head.argument_count), end, variables, head.variable_count);
    if (at != end) {
        free(arguments);
        return -EBADMSG;
    }
    *out = (struct exec_request){
        .folder = first[0], .program = first[1], .arguments = arguments, .variables = variables};
    memcpy(out->streams, head.streams, sizeof(out->streams));
    return 0;
}
