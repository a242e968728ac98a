#include "init/channel.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/error.h"

union control {
    struct cmsghdr header;
    char room[CMSG_SPACE(CHANNEL_FDS_MAX * sizeof(int))];
};

static int failure(void)
{
    return errno == ECONNRESET || errno <= 0 ? -EPIPE : -errno;
}

ssize_t channel_send_more(int channel, const struct frame *frame, size_t sent, int flags)
{
    struct frame_head head = {frame->type, frame->id, frame->value, frame->size};
    size_t of_head = sent < sizeof(head) ? sent : sizeof(head),
           fd_bytes = frame->fd_count * sizeof(int);
    struct iovec parts[] = {
        {(char *)&head + of_head, sizeof(head) - of_head},
        {frame->size ? frame->bytes + (sent - of_head) : NULL, frame->size - (sent - of_head)}};
    struct msghdr header = {.msg_iov = parts, .msg_iovlen = 2};
    union control control;

    if (fd_bytes && sent == 0) {
        memset(&control, 0, sizeof(control));
        control.header.cmsg_len = CMSG_LEN(fd_bytes);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), frame->fds, fd_bytes);
        header.msg_control = &control;
        header.msg_controllen = CMSG_SPACE(fd_bytes);
    }
    ssize_t more = sendmsg(channel, &header, flags | MSG_NOSIGNAL);
    return more < 0 ? failure() : more;
}

int channel_send(int channel, const struct frame *frame)
{
    ssize_t more = 0;

    for (size_t sent = 0; more >= 0 && sent < sizeof(struct frame_head) + frame->size; sent += more)
        more = channel_send_more(channel, frame, sent, 0);
    return more < 0 ? (int)more : 0;
}

static int receive_bytes(int channel, struct frame *frame)
{
    if (frame->size > CHANNEL_BYTES_MAX)
        return -E2BIG;
    frame->bytes = calloc(frame->size + 1, 1);
    if (!frame->bytes)
        return -ENOMEM;
    for (size_t done = 0; done < frame->size;) {
        ssize_t got = read(channel, frame->bytes + done, frame->size - done);

        if (got <= 0)
            return got == 0 ? -EPIPE : failure();
        done += got;
    }
    return 0;
}

int channel_receive(int channel, struct frame *out)
{
    struct frame_head head;
    union control control = {0};
    struct iovec part = {&head, sizeof(head)};
    struct msghdr header = {.msg_iov = &part,
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = CMSG_LEN(CHANNEL_FDS_MAX * sizeof(int))};
    struct frame frame = {0};
    ssize_t got = recvmsg(channel, &header, MSG_WAITALL | MSG_CMSG_CLOEXEC);

    if (got < 0)
        return failure();
    if (header.msg_controllen >= CMSG_LEN(0) && control.header.cmsg_type == SCM_RIGHTS) {
        frame.fd_count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(frame.fds, CMSG_DATA(&control.header), frame.fd_count * sizeof(int));
    }
    int result = -EPIPE;
    if (got == sizeof(head)) {
        frame.type = head.type;
        frame.id = head.id;
        frame.value = head.value;
        frame.size = head.size;
        result = receive_bytes(channel, &frame);
    }
    if (result < 0)
        frame_release(&frame);
    else
        *out = frame;
    return result;
}

void frame_release(struct frame *frame)
{
    free(frame->bytes);
    frame->bytes = NULL;
    while (frame->fd_count)
        close(frame->fds[--frame->fd_count]);
}

struct frame frame_of_text(enum frame_type type, int32_t value, const char *text)
{
    return (struct frame){
        .type = type, .value = value, .size = strlen(text), .bytes = (char *)text};
}

struct frame frame_of_result(int result)
{
    return result < 0 ? frame_of_text(FRAME_FAILED, -result, error_message())
                      : (struct frame){.type = FRAME_DONE};
}

int frame_result(const struct frame *frame)
{
    if (frame->type != FRAME_FAILED)
        return 0;
    return fail(frame->value > 0 && frame->value <= ERRNO_MAX ? frame->value : EIO, "%s",
                frame->bytes);
}

/* A frame's bytes are a fixed part, and then the strings of some lists, each with its NUL. */
static int pack(struct blob fixed, char *const *const lists[], size_t list_count,
                struct frame *frame)
{
    size_t size = fixed.size;

    for (size_t i = 0; i < list_count; i++)
        for (char *const *text = lists[i]; *text; text++)
            size += strlen(*text) + 1;
    if (size > CHANNEL_BYTES_MAX)
        return fail(E2BIG, "the command's arguments and variables are too long");
    NEED(frame->bytes = malloc(size));
    frame->size = size;
    char *at = mempcpy(frame->bytes, fixed.data, fixed.size);
    for (size_t i = 0; i < list_count; i++)
        for (char *const *text = lists[i]; *text; text++)
            at = stpcpy(at, *text) + 1;
    return 0;
}

/* Points `list` at the next `count` strings. Null if the frame ends before them. */
static char *split(char *at, const struct frame *frame, char **list, size_t count)
{
    for (size_t i = 0; at && i < count; i++) {
        list[i] = at;
        at = memchr(at, '\0', frame->bytes + frame->size - at);
        at = at ? at + 1 : NULL;
    }
    return at;
}

static int malformed(void)
{
    return fail(EBADMSG, "a frame is malformed");
}

struct spawn_head {
    struct spawn_terms terms;
    uint32_t argument_count, variable_count;
};

int spawn_request_pack(const struct spawn_request *request, struct frame *frame)
{
    char *const first[] = {(char *)request->folder, (char *)request->program, NULL};
    struct spawn_head head = {0};

    memcpy(&head.terms, &request->terms, sizeof(head.terms));
    while (request->arguments[head.argument_count])
        head.argument_count++;
    while (request->variables[head.variable_count])
        head.variable_count++;
    frame->type = FRAME_SPAWN;
    return pack((struct blob){(char *)&head, sizeof(head)},
                (char *const *const[]){first, request->arguments, request->variables}, 3, frame);
}

int spawn_request_unpack(const struct frame *frame, struct spawn_request *out)
{
    struct spawn_head head;
    char *first[2] = {0};

    if (frame->size < sizeof(head))
        return malformed();
    memcpy(&head, frame->bytes, sizeof(head));
    size_t count = (size_t)head.argument_count + head.variable_count;
    if (head.argument_count == 0 || count > frame->size)
        return malformed();
    SCOPED_FREE char **arguments = calloc(count + 2, sizeof(char *));
    NEED(arguments);
    char **variables = arguments + head.argument_count + 1;
    char *at = split(frame->bytes + sizeof(head), frame, first, 2);
    at = split(split(at, frame, arguments, head.argument_count), frame, variables,
               head.variable_count);
    if (at != frame->bytes + frame->size)
        return malformed();
    *out = (struct spawn_request){.folder = first[0],
                                  .program = first[1],
                                  .arguments = TAKE(arguments),
                                  .variables = variables};
    memcpy(&out->terms, &head.terms, sizeof(head.terms));
    return 0;
}

int entry_pack(const struct tree_entry *entry, struct frame *frame)
{
    char *const texts[] = {(char *)entry->path, (char *)entry->target, (char *)entry->skipped,
                           NULL};
    const uint64_t numbers[] = {entry->mode, entry->size, entry->modified};

    frame->type = FRAME_ENTRY;
    frame->value = entry->own;
    return pack((struct blob){(const char *)numbers, sizeof(numbers)},
                (char *const *const[]){texts}, 1, frame);
}

int entry_unpack(const struct frame *frame, struct tree_entry *out)
{
    uint64_t numbers[3];
    char *texts[3] = {0};

    if (frame->type != FRAME_ENTRY || frame->size < sizeof(numbers) ||
        split(frame->bytes + sizeof(numbers), frame, texts, 3) != frame->bytes + frame->size)
        return malformed();
    memcpy(numbers, frame->bytes, sizeof(numbers));
    *out = (struct tree_entry){
        texts[0], texts[1], texts[2], numbers[0], numbers[1], (int64_t)numbers[2], frame->value};
    return 0;
}
