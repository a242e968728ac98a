#include "api/client.h"

#include <poll.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "ipc/unix.h"

#define REPLY_BYTES_MAX (64 << 20)
#define WINDOW_SIZE (1 << 20)

static uint8_t *bytes_extend(struct bytes *bytes, size_t size)
{
    if (bytes->start > 0 && bytes->end + size > bytes->capacity) {
        memmove(bytes->data, bytes->data + bytes->start, bytes->end - bytes->start);
        bytes->end -= bytes->start;
        bytes->start = 0;
    }
    if (!bytes->data || bytes->end + size > bytes->capacity) {
        size_t capacity = 2 * (bytes->end + size) + 1;
        uint8_t *larger = realloc(bytes->data, capacity);

        if (!larger)
            return NULL;
        bytes->data = larger;
        bytes->capacity = capacity;
    }
    bytes->end += size;
    return bytes->data + bytes->end - size;
}

static ssize_t on_send(nghttp2_session *session, const uint8_t *data, size_t size, int flags,
                       void *context)
{
    const struct client *client = context;
    ssize_t sent = send(client->fd, data, size, MSG_NOSIGNAL | MSG_DONTWAIT);

    (void)session, (void)flags;
    if (sent < 0 && errno == EAGAIN)
        return NGHTTP2_ERR_WOULDBLOCK;
    /* If the agent has hung up, reading says why. */
    return sent < 0 ? (ssize_t)size : sent;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *context)
{
    struct client *client = context;

    (void)session, (void)name_size, (void)value_size, (void)flags;
    if (frame->hd.stream_id != client->stream)
        return 0;
    if (text_is((const char *)name, "grpc-status"))
        client->status = (int)strtol((const char *)value, NULL, 10);
    if (text_is((const char *)name, "grpc-message"))
        grpc_decode_text((const char *)value, client->text);
    return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct client *client = context;

    (void)session;
    if (frame->hd.type == NGHTTP2_GOAWAY && !*client->text && frame->goaway.opaque_data_len)
        snprintf(client->text, sizeof(client->text), "%.*s", (int)frame->goaway.opaque_data_len,
                 frame->goaway.opaque_data);
    if (frame->hd.type == NGHTTP2_HEADERS && frame->hd.stream_id == client->stream)
        client->closed |= frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *data,
                   size_t size, void *context)
{
    struct client *client = context;

    (void)session, (void)flags;
    if (stream != client->stream)
        return 0;
    uint8_t *room = bytes_extend(&client->in, size);
    if (!room)
        return NGHTTP2_ERR_CALLBACK_FAILURE;
    memcpy(room, data, size);
    return 0;
}

static int on_close(nghttp2_session *session, int32_t stream, uint32_t error, void *context)
{
    struct client *client = context;

    (void)session, (void)error;
    client->closed |= stream == client->stream;
    return 0;
}

static ssize_t supply(nghttp2_session *session, int32_t stream, uint8_t *buffer, size_t size,
                      uint32_t *flags, nghttp2_data_source *source, void *context)
{
    struct client *client = context;

    (void)session, (void)source;
    if (stream != client->stream)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    size = MIN(size, client_queued(client));
    if (size == 0 && !client->input_ended)
        return NGHTTP2_ERR_DEFERRED;
    if (size > 0)
        memcpy(buffer, client->out.data + client->out.start, size);
    client->out.start += size;
    if (client->input_ended && client_queued(client) == 0)
        *flags |= NGHTTP2_DATA_FLAG_EOF;
    return (ssize_t)size;
}

static int start_session(struct client *client)
{
    nghttp2_settings_entry window = {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW_SIZE};
    nghttp2_session_callbacks *callbacks;

    NEED(nghttp2_session_callbacks_new(&callbacks) == 0);
    nghttp2_session_callbacks_set_send_callback(callbacks, on_send);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    int result = nghttp2_session_client_new(&client->session, callbacks, client);
    nghttp2_session_callbacks_del(callbacks);
    NEED(result == 0 && nghttp2_submit_settings(client->session, 0, &window, 1) == 0 &&
         nghttp2_session_set_local_window_size(client->session, 0, 0, WINDOW_SIZE) == 0);
    return 0;
}

const char *client_socket_path(void)
{
    const char *path = getenv("BAILEY_SOCKET");

    return path && *path ? path : API_SOCKET;
}

int client_connect(struct client *client, const char *path)
{
    client->fd = unix_connect(path, SOCK_STREAM);
    if (client->fd < 0)
        return fail_within(client->fd, "%s", client->peer);
    return start_session(client);
}

int client_adopt(struct client *client, int fd)
{
    client->fd = fd;
    client->service = DESCRIPTOR(agent);
    client->peer = "the sandbox";
    return start_session(client);
}

int client_open(struct client *client)
{
    const char *path = client_socket_path();

    client->service = DESCRIPTOR(agent);
    client->peer = "the agent";
    int result = client_connect(client, path);
    if (result == -ENOENT || result == -ECONNREFUSED)
        return fail(ENOTCONN, "no agent listens at %s; start baileyd, or set BAILEY_SOCKET", path);
    return result;
}

void client_close(struct client *client)
{
    nghttp2_session_del(client->session);
    fd_close(&client->fd);
    free(client->out.data);
    free(client->in.data);
    arena_free(&client->arena);
    *client = (struct client){.fd = -1};
}

int client_begin(struct client *client, const char *method)
{
    char path[64];

    snprintf(path, sizeof(path), "/%s/%s", client->service->name, method);
    nghttp2_nv headers[] = {
        grpc_header(":method", "POST"), grpc_header(":scheme", "http"),
        grpc_header(":path", path),     grpc_header(":authority", "localhost"),
        grpc_header("te", "trailers"),  grpc_header("content-type", "application/grpc"),
    };

    client->method = protobuf_c_service_descriptor_get_method_by_name(client->service, method);
    client->out.start = client->out.end = client->in.start = client->in.end = 0;
    client->input_ended = client->closed = false;
    client->status = -1;
    *client->text = '\0';
    client->stream =
        nghttp2_submit_request(client->session, NULL, headers, COUNT(headers),
                               &(nghttp2_data_provider){.read_callback = supply}, NULL);
    return client->stream < 0 ? fail(EIO, "cannot call: %s", nghttp2_strerror(client->stream)) : 0;
}

int client_send(struct client *client, const ProtobufCMessage *message)
{
    uint8_t *room =
        bytes_extend(&client->out, GRPC_PREFIX_SIZE + protobuf_c_message_get_packed_size(message));

    NEED(room);
    grpc_write_frame(message, room);
    nghttp2_session_resume_data(client->session, client->stream);
    return 0;
}

void client_end_input(struct client *client)
{
    client->input_ended = true;
    nghttp2_session_resume_data(client->session, client->stream);
}

void client_cancel(struct client *client)
{
    if (client->stream > 0 && !client->closed)
        nghttp2_submit_rst_stream(client->session, 0, client->stream, NGHTTP2_CANCEL);
    client->closed = true;
}

size_t client_queued(const struct client *client)
{
    return client->out.end - client->out.start;
}

short client_events(const struct client *client)
{
    return nghttp2_session_want_write(client->session) ? POLLIN | POLLOUT : POLLIN;
}

int client_exchange(struct client *client, bool wait)
{
    uint8_t buffer[API_CHUNK_SIZE];
    size_t queued = client_queued(client);
    ssize_t result = nghttp2_session_send(client->session);

    if (result == 0 && wait && queued == client_queued(client) &&
        poll(&(struct pollfd){.fd = client->fd, .events = client_events(client)}, 1,
             client->patience ?: -1) == 0)
        return fail(ETIMEDOUT, "%s does not answer", client->peer);
    ssize_t got = recv(client->fd, buffer, sizeof(buffer), MSG_DONTWAIT);
    if (result == 0 && got > 0)
        result = nghttp2_session_mem_recv(client->session, buffer, got);
    client->closed |= got == 0 || (got < 0 && errno != EAGAIN);
    return result < 0 ? fail(EPROTO, "%s's answer: %s", client->peer, nghttp2_strerror((int)result))
                      : 0;
}

static int take_reply(struct client *client, ProtobufCMessage **out)
{
    struct bytes *in = &client->in;

    if (in->end - in->start < GRPC_PREFIX_SIZE)
        return 0;
    int size = grpc_read_prefix(in->data + in->start, REPLY_BYTES_MAX);
    TRY(size);
    if (in->end - in->start - GRPC_PREFIX_SIZE < (size_t)size)
        return 0;
    arena_free(&client->arena);
    in->start += GRPC_PREFIX_SIZE + size;
    TRY(message_unpack(&client->arena, client->method->output, in->data + in->start - size, size,
                       out));
    return 1;
}

int client_receive(struct client *client, bool wait, ProtobufCMessage **out)
{
    for (;;) {
        int taken = take_reply(client, out);

        if (taken != 0)
            return taken;
        if (client->closed && client->status < 0)
            return fail(EPIPE, "%s hung up%s%s", client->peer, *client->text ? ": " : "",
                        client->text);
        if (client->closed)
            return client->status ? fail(-grpc_result_of(client->status), "%s", client->text) : 0;
        if (!wait)
            return -EAGAIN;
        TRY(client_exchange(client, true));
    }
}

int client_request(struct client *client, const char *method, json_t *request)
{
    json_auto_t *owned = request;
    SCOPED_ARENA arena = {0};

    if (!owned)
        return fail(EILSEQ, "the agent takes only UTF-8 in names and arguments");
    TRY(client_begin(client, method));
    const ProtobufCMessage *message = message_from_json(&arena, client->method->input, owned);
    NEED(message);
    TRY(client_send(client, message));
    client_end_input(client);
    return 0;
}

int client_reply(struct client *client, json_t **out)
{
    json_auto_t *json = NULL;
    ProtobufCMessage *reply = NULL;
    int result = client_receive(client, true, &reply);

    if (result <= 0)
        return result < 0 ? result : fail(EPROTO, "%s gave no answer", client->peer);
    TRY(message_to_json(reply, &json));
    TRY(client_receive(client, true, &reply));
    if (out)
        *out = json_incref(json);
    return 0;
}

int client_push(struct client *client, const ProtobufCMessage *message)
{
    TRY(client_send(client, message));
    while (client_queued(client) > 0 && !client->closed)
        TRY(client_exchange(client, true));
    return client->closed ? client_reply(client, NULL) : 0;
}
