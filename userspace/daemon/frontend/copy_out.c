/* CopyOut. The supervisor lists and opens the files, and the frontend reads them. */
#include <sys/param.h>
#include <unistd.h>

#include "base/fd.h"
#include "daemon/frontend/methods.h"

struct download {
    const char *path;
    json_t *entries;
    size_t next;
    bool asking, open;
    int file;
    uint64_t left; /* a command may still be writing, so no more is sent than was listed */
};

static int send_head(struct call *call, const char *skipped)
{
    struct download *download = call->state;
    json_t *entry = json_array_get(download->entries, download->next++);

    download->left = json_count(entry, "size");
    NEED(!skipped || json_object_set_new(entry, "skipped", json_string(skipped)) == 0);
    return call_send_json(call, entry);
}

static int on_opened(struct call *call, struct parcel *answer)
{
    struct download *download = call->state;

    download->asking = false;
    download->open = answer->fd_count > 0;
    if (download->open)
        download->file = fd_take(&answer->fds[0]);
    return send_head(call, json_member(answer->json, "skipped"));
}

static int send_data(struct call *call)
{
    Bailey__V1__FileChunk chunk = BAILEY__V1__FILE_CHUNK__INIT;
    struct download *download = call->state;
    uint8_t buffer[API_CHUNK_SIZE];
    ssize_t got = read(download->file, buffer, MIN(sizeof(buffer), download->left));

    if (got < 0)
        return fail_errno("cannot read a file");
    download->left -= got;
    download->open = got > 0;
    chunk.data = (ProtobufCBinaryData){got, buffer};
    if (got == 0)
        fd_close(&download->file);
    return got > 0 ? call_send(call, &chunk.base) : 0;
}

static int on_room(struct call *call)
{
    struct download *download = call->state;

    while (download->entries && !download->asking && call_has_room(call)) {
        const json_t *entry = json_array_get(download->entries, download->next);

        if (download->open) {
            TRY(send_data(call));
        } else if (!entry) {
            return call_finish(call, 0);
        } else if (json_count(entry, "size") == 0) {
            TRY(send_head(call, NULL));
        } else {
            download->asking = true;
            TRY(call_ask(call,
                         json_pack("{ss ss}", "op", "get", "path", json_member(entry, "path")),
                         NULL, 0, on_opened));
        }
    }
    return 0;
}

static int on_listed(struct call *call, struct parcel *answer)
{
    struct download *download = call->state;

    download->entries = json_incref(json_object_get(answer->json, "entries"));
    return download->entries ? 0 : fail(EPROTO, "the sandbox gave no list of files");
}

static int on_attached(struct call *call, struct parcel *answer)
{
    const struct download *download = call->state;
    json_t *request = json_pack("{ss ss}", "op", "list", "path", download->path);

    (void)answer;
    if (!request)
        return fail(EILSEQ, "the path is not UTF-8");
    return call_ask(call, request, NULL, 0, on_listed);
}

static int on_message(struct call *call, void *message)
{
    const Bailey__V1__CopyOutRequest *request = message;

    ((struct download *)call->state)->path = request->path;
    return session_attach(call, request->sandbox, on_attached);
}

static void close_copy(struct call *call)
{
    struct download *download = call->state;

    json_decref(download->entries);
    if (download->open)
        fd_close(&download->file);
}

const struct method method_copy_out = {
    "CopyOut", false, sizeof(struct download), on_message, NULL, on_room, close_copy};
