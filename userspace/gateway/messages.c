#include "gateway/messages.h"

#include <sys/param.h>

#include "gateway/cursor.h"

#define GRPC_END_OF_STREAM 0x02 /* in Connect */
#define GRPC_TRAILERS 0x80      /* in gRPC-Web */
#define EVENT_SIZE_MAX (32 << 20)

#define WEBSOCKET_FINAL 0x80
#define WEBSOCKET_EXTENSIONS 0x70
#define WEBSOCKET_CONTROL 0x08
#define WEBSOCKET_OPCODE 0x0f
#define WEBSOCKET_MASKED 0x80
#define WEBSOCKET_SHORT_MAX 125

static int unreadable(void)
{
    return fail(EBADMSG, "the reply has a message that is compressed or malformed, and so cannot "
                         "be searched for secrets");
}

/* Leaves 0 for the size, which includes the header, if that is not all there. */
static int read_message_size(enum framing framing, struct cursor header, uint64_t *size)
{
    bool grpc = framing == FRAMING_GRPC;
    uint64_t flags = grpc ? cursor_number(&header, 1) : 0, stated = cursor_number(&header, 4);

    if (flags != 0 && flags != GRPC_END_OF_STREAM && flags != GRPC_TRAILERS)
        return unreadable();
    if (!grpc && !header.failed && (stated < 4 || stated > EVENT_SIZE_MAX))
        return unreadable();
    *size = header.failed ? 0 : stated + (grpc ? 5 : 0);
    return 0;
}

/* Headers are searched like all else: a sandbox may have had some other reply labelled as gRPC. */
static int scrub_prefixed(struct messages *messages, struct scrubber *scrubber, struct evbuffer *in,
                          struct evbuffer *out)
{
    size_t size = evbuffer_get_length(in), complete = 0;
    struct cursor rest = {.at = evbuffer_pullup(in, -1), .left = size};

    NEED(rest.at || size == 0);
    while (rest.left > 0) {
        if (messages->left == 0)
            TRY(read_message_size(messages->framing, rest, &messages->left));
        if (messages->left == 0)
            break;
        messages->left -= cursor_take(&rest, MIN(rest.left, messages->left)).left;
        complete = messages->left == 0 ? size - rest.left : complete;
    }
    TRY(scrub_stream(scrubber, in, complete, complete > 0, out));
    return scrub_stream(scrubber, in, size - rest.left - complete, false, out);
}

static int put_frame_header(struct evbuffer *out, uint8_t first, uint64_t length)
{
    size_t width = length <= WEBSOCKET_SHORT_MAX ? 0 : length <= UINT16_MAX ? 2 : 8;
    uint8_t header[10] = {first, width == 0 ? length : width == 2 ? 126 : 127};

    for (size_t i = 0; i < width; i++)
        header[2 + i] = length >> 8 * (width - 1 - i);
    NEED(evbuffer_add(out, header, 2 + width) == 0);
    return 0;
}

static int begin_data_frame(struct messages *messages, uint8_t first, uint64_t length,
                            struct evbuffer *out)
{
    bool continues = (first & WEBSOCKET_OPCODE) == 0;

    if (continues != messages->in_message)
        return unreadable();
    messages->left = length;
    messages->final = first & WEBSOCKET_FINAL;
    messages->fragmented = continues || !messages->final;
    messages->opcode |= messages->fragmented ? first & WEBSOCKET_OPCODE : 0;
    messages->in_message = true;
    return messages->fragmented ? 0 : put_frame_header(out, first, length);
}

/* Takes a control frame whole, or the header of another. Returns 0 if that is not all there. */
static int begin_frame(struct messages *messages, struct scrubber *scrubber, struct evbuffer *in,
                       struct evbuffer *out)
{
    uint8_t start[2 + WEBSOCKET_SHORT_MAX];
    struct cursor cursor = {.at = start, .left = evbuffer_copyout(in, start, sizeof(start))};
    uint8_t first = cursor_number(&cursor, 1), second = cursor_number(&cursor, 1);
    bool control = first & WEBSOCKET_CONTROL;
    uint64_t length = second < 126 ? second : cursor_number(&cursor, second == 126 ? 2 : 8);
    struct cursor payload = cursor_take(&cursor, control ? length : 0);

    if (first & WEBSOCKET_EXTENSIONS || second & WEBSOCKET_MASKED ||
        (control && second > WEBSOCKET_SHORT_MAX))
        return unreadable();
    if (cursor.failed)
        return 0;
    evbuffer_drain(in, cursor.at - start);
    if (control) {
        TRY(put_frame_header(out, first, length));
        return scrub_blob(scrubber, (struct blob){(const char *)payload.at, length}, out) ?: 1;
    }
    return begin_data_frame(messages, first, length, out) ?: 1;
}

/* A fragment's tail may be held back. It then goes into a later frame, so no ping waits for it. */
static int pass_payload(struct messages *messages, struct scrubber *scrubber, struct evbuffer *in,
                        struct evbuffer *out)
{
    size_t size = MIN(evbuffer_get_length(in), messages->left);
    bool ends = messages->in_message && messages->final && size == messages->left;

    messages->left -= size;
    messages->in_message &= !ends;
    if (!messages->fragmented)
        return scrub_stream(scrubber, in, size, ends, out);
    SCOPED_BUFFER piece = evbuffer_new();
    NEED(piece);
    TRY(scrub_stream(scrubber, in, size, ends, piece));
    if (!ends && buffer_is_empty(piece))
        return 0;
    TRY(put_frame_header(out, (ends ? WEBSOCKET_FINAL : 0) | messages->opcode,
                         evbuffer_get_length(piece)));
    messages->opcode = 0;
    NEED(evbuffer_add_buffer(out, piece) == 0);
    return 0;
}

int messages_scrub(struct messages *messages, struct scrubber *scrubber, struct evbuffer *in,
                   struct evbuffer *out)
{
    if (messages->framing != FRAMING_WEBSOCKET)
        return scrub_prefixed(messages, scrubber, in, out);
    while (!buffer_is_empty(in)) {
        int begun = messages->left > 0 ? 1 : begin_frame(messages, scrubber, in, out);

        if (begun <= 0)
            return begun;
        TRY(pass_payload(messages, scrubber, in, out));
    }
    return 0;
}
