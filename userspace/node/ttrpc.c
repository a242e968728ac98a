#include "node/ttrpc.h"

#include <arpa/inet.h>
#include <string.h>
#include <sys/param.h>

#include "base/buffer.h"

#define HEAD_SIZE 10
#define TYPE_AT 8
#define TYPE_CALL 1
#define TYPE_ANSWER 2
#define FRAME_MAX (16 << 20)
#define MESSAGE_MAX (4 << 20)
/* The runtime reads each frame into a buffer of this size, and fails if it does not fit. */
#define PIECE_MAX 4096

int ttrpc_open(struct ttrpc *ttrpc)
{
    *ttrpc = (struct ttrpc){evbuffer_new(), evbuffer_new(), {evbuffer_new(), evbuffer_new()}};
    NEED(ttrpc->in && ttrpc->out && ttrpc->pieces[0] && ttrpc->pieces[1]);
    return 0;
}

void ttrpc_close(struct ttrpc *ttrpc)
{
    struct evbuffer *all[] = {ttrpc->in, ttrpc->out, ttrpc->pieces[0], ttrpc->pieces[1]};

    ARRAY_EACH (buffer, all)
        buffer_free(*buffer);
}

static int take_frames(struct ttrpc *ttrpc)
{
    for (uint32_t head[2]; evbuffer_copyout(ttrpc->in, head, sizeof(head)) == sizeof(head);) {
        uint32_t connection = ntohl(head[0]), size = ntohl(head[1]);

        if (connection < TTRPC_TO_PLUGIN || connection > TTRPC_TO_RUNTIME || size > FRAME_MAX)
            return fail(EBADMSG, "an NRI frame is malformed");
        if (evbuffer_get_length(ttrpc->in) < sizeof(head) + size)
            break;
        evbuffer_drain(ttrpc->in, sizeof(head));
        NEED(evbuffer_remove_buffer(ttrpc->in, ttrpc->pieces[connection - 1], size) == (int)size);
    }
    return 0;
}

static int take_message(struct evbuffer *bytes, enum ttrpc_connection connection,
                        struct arena *arena, struct ttrpc_message *out)
{
    union {
        uint32_t words[2];
        uint8_t bytes[HEAD_SIZE];
    } head;

    if (evbuffer_copyout(bytes, &head, HEAD_SIZE) != HEAD_SIZE)
        return 0;
    uint32_t size = ntohl(head.words[0]);
    if (size > MESSAGE_MAX ||
        head.bytes[TYPE_AT] != (connection == TTRPC_TO_PLUGIN ? TYPE_CALL : TYPE_ANSWER))
        return fail(EBADMSG, "an NRI message is too long, or of the wrong type");
    if (evbuffer_get_length(bytes) < HEAD_SIZE + size)
        return 0;
    char *body = arena_alloc(arena, size + 1, 1);
    NEED(body);
    evbuffer_drain(bytes, HEAD_SIZE);
    evbuffer_remove(bytes, body, size);
    *out = (struct ttrpc_message){connection, ntohl(head.words[1]), {body, size}};
    return 1;
}

int ttrpc_read(struct ttrpc *ttrpc, struct arena *arena, struct ttrpc_message *out)
{
    TRY(take_frames(ttrpc));
    return take_message(ttrpc->pieces[1], TTRPC_TO_RUNTIME, arena, out)
               ?: take_message(ttrpc->pieces[0], TTRPC_TO_PLUGIN, arena, out);
}

int ttrpc_write(struct ttrpc *ttrpc, enum ttrpc_connection connection, uint32_t stream,
                const ProtobufCMessage *body)
{
    size_t size = HEAD_SIZE + protobuf_c_message_get_packed_size(body);
    SCOPED_FREE uint8_t *bytes = calloc(1, size);

    NEED(bytes);
    memcpy(bytes, (uint32_t[]){htonl(size - HEAD_SIZE), htonl(stream)}, TYPE_AT);
    bytes[TYPE_AT] = connection == TTRPC_TO_PLUGIN ? TYPE_ANSWER : TYPE_CALL;
    protobuf_c_message_pack(body, bytes + HEAD_SIZE);
    for (size_t at = 0, piece; at < size; at += piece) {
        piece = MIN(size - at, PIECE_MAX);
        uint32_t head[] = {htonl(connection), htonl(piece)};

        NEED(evbuffer_add(ttrpc->out, head, sizeof(head)) == 0 &&
             evbuffer_add(ttrpc->out, bytes + at, piece) == 0);
    }
    return 0;
}
