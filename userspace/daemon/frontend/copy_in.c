/* CopyIn. The supervisor opens each file, and the frontend fills it. */
#include "base/fd.h"
#include "daemon/frontend/methods.h"

void upload_close(struct upload *upload)
{
    if (upload->open)
        fd_close(&upload->file);
    upload->open = false;
}

static int write_data(struct upload *upload, const Bailey__V1__FileChunk *chunk)
{
    if (!chunk || chunk->data.len == 0)
        return 0;
    if (!upload->open)
        return fail(EINVAL, "data must follow the path of a file");
    int result = fd_write_all(upload->file, chunk->data.data, chunk->data.len);
    if (result == -ENOSPC)
        return fail(ENOSPC, "the files are larger than limits.disk");
    upload->bytes += chunk->data.len;
    return result;
}

static int on_put(struct call *call, struct parcel *answer)
{
    struct upload *upload = call->state;

    upload->open = answer->fd_count > 0;
    if (upload->open)
        upload->file = fd_take(&answer->fds[0]);
    upload->files += upload->open;
    TRY(write_data(upload, upload->chunk));
    return upload->then(call);
}

int upload_chunk(struct call *call, const Bailey__V1__FileChunk *chunk, call_step *then)
{
    struct upload *upload = call->state;
    json_t *request = NULL;

    if (chunk ? !*chunk->path : !upload->open) {
        TRY(write_data(upload, chunk));
        return 1;
    }
    upload_close(upload);
    upload->chunk = chunk;
    upload->then = then;
    if (chunk)
        TRY(request_from_message("put", chunk, &request));
    return call_ask(call, request ?: json_pack("{ss}", "op", "put"), NULL, 0, on_put);
}

static int go_on(struct call *call)
{
    call->busy = false;
    return 0;
}

static int put(struct call *call, const Bailey__V1__FileChunk *chunk)
{
    int done = chunk ? upload_chunk(call, chunk, go_on) : 1;

    call->busy = done == 0;
    return done < 0 ? done : 0;
}

static int on_attached(struct call *call, struct parcel *answer)
{
    (void)answer;
    return put(call, ((struct upload *)call->state)->chunk);
}

static int on_message(struct call *call, void *message)
{
    const Bailey__V1__CopyInRequest *request = message;

    if (call->messages > 1)
        return put(call, request->chunk);
    ((struct upload *)call->state)->chunk = request->chunk;
    return session_attach(call, request->sandbox, on_attached);
}

static int conclude(struct call *call)
{
    const struct upload *upload = call->state;
    Bailey__V1__CopyInResponse response = BAILEY__V1__COPY_IN_RESPONSE__INIT;

    response.files = upload->files;
    response.bytes = upload->bytes;
    TRY(call_send(call, &response.base));
    return call_finish(call, 0);
}

static int on_end(struct call *call)
{
    int done = upload_chunk(call, NULL, conclude);

    return done > 0 ? conclude(call) : done;
}

static void close_copy(struct call *call)
{
    upload_close(call->state);
}

const struct method method_copy_in = {
    "CopyIn", true, sizeof(struct upload), on_message, on_end, NULL, close_copy};
