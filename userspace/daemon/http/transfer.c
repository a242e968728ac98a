/* A file's content, out and in. Neither holds more than a few pieces of it. */
#include <string.h>
#include <sys/param.h>
#include <zlib.h>

#include "base/path.h"
#include "daemon/http/calls.h"
#include "daemon/http/multipart.h"
#include "daemon/http/shapes.h"

#define FILES_MAX 10000
#define GZIP_WINDOW (16 + MAX_WBITS)

int serve_download(struct visit *visit)
{
    Bailey__V1__FileChunk *chunk;
    const char *path;
    int more;

    TRY(read_path(visit, json_member(visit->query, "path") ?: "", &path));
    TRY(agent_begin(visit, "CopyOut", json_pack("{ss sb}", "path", path, "follow", true), true));
    while ((more = agent_receive(visit, UINT64_MAX, &chunk)) > 0) {
        if (chunk->folder || *chunk->skipped)
            return fail(EINVAL, "cannot read %s: %s", path,
                        chunk->folder ? "it is a folder" : chunk->skipped);
        if (!visit->responding)
            TRY(respond_begin(visit, "application/octet-stream"));
        TRY(respond_write(visit, (struct blob){(const char *)chunk->data.data, chunk->data.len}));
    }
    TRY(more);
    return visit->responding ? respond_end(visit) : fail(EPROTO, "the agent gave no answer");
}

struct upload {
    struct visit *visit;
    struct multipart form; /* unless the body is the file itself */
    z_stream gzip;
    bool is_compressed, is_inflated;
    bool takes_part;
    json_t *written;
};

static void upload_close(struct upload *upload)
{
    multipart_close(&upload->form);
    inflateEnd(&upload->gzip);
    json_decref(upload->written);
}

static int send_chunk(struct upload *upload, Bailey__V1__FileChunk *chunk)
{
    Bailey__V1__CopyInRequest request = BAILEY__V1__COPY_IN_REQUEST__INIT;

    request.chunk = chunk;
    return client_push(&upload->visit->api, &request.base);
}

static int begin_file(void *context, const char *field, const char *filename)
{
    Bailey__V1__FileChunk chunk = BAILEY__V1__FILE_CHUNK__INIT;
    struct upload *upload = context;
    const char *given = json_member(upload->visit->query, "path"), *path;

    if (!(upload->takes_part = text_is(field, "file")))
        return 0;
    if (!*(given ?: filename) || (given && json_array_size(upload->written)))
        return fail(EINVAL, "give one file with a path, or each file with a name");
    if (json_array_size(upload->written) == FILES_MAX)
        return fail(EMSGSIZE, "a request may have %d files", FILES_MAX);
    TRY(read_path(upload->visit, given ?: filename, &path));
    NEED(json_array_append_new(upload->written, json_pack("{ss ss ss}", "name", path_name(path),
                                                          "path", path, "type", "file")) == 0);
    chunk.path = (char *)path;
    return send_chunk(upload, &chunk);
}

static int write_data(void *context, struct blob data)
{
    Bailey__V1__FileChunk chunk = BAILEY__V1__FILE_CHUNK__INIT;
    struct upload *upload = context;

    chunk.data = (ProtobufCBinaryData){data.size, (uint8_t *)data.data};
    return upload->takes_part && data.size ? send_chunk(upload, &chunk) : 0;
}

static int take_plain(struct upload *upload, struct blob piece)
{
    return upload->form.unread ? multipart_feed(&upload->form, piece) : write_data(upload, piece);
}

static int take_compressed(struct upload *upload, struct blob piece)
{
    z_stream *gzip = &upload->gzip;
    char plain[API_CHUNK_SIZE];

    gzip->next_in = (Bytef *)piece.data;
    gzip->avail_in = piece.size;
    do {
        /* One gzip stream may follow another. */
        if (upload->is_inflated)
            inflateReset(gzip);
        gzip->next_out = (Bytef *)plain;
        gzip->avail_out = sizeof(plain);
        int result = inflate(gzip, Z_NO_FLUSH);
        if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
            return fail(EBADMSG, "the body is not valid gzip");
        upload->is_inflated = result == Z_STREAM_END;
        TRY(take_plain(upload, (struct blob){plain, sizeof(plain) - gzip->avail_out}));
    } while (gzip->avail_in || (!gzip->avail_out && !upload->is_inflated));
    return 0;
}

static int begin_upload(struct upload *upload)
{
    const struct http_message *request = &upload->visit->request;
    const char *type = http_field(request, "content-type") ?: "",
               *coding = http_field(request, "content-encoding") ?: "identity";

    VEC_EACH (field, &request->fields)
        if (strncasecmp(field->name, "x-metadata-", strlen("x-metadata-")) == 0)
            return NOT_IMPLEMENTED("a file's metadata");
    if ((upload->is_compressed = strcasecmp(coding, "gzip") == 0))
        NEED(inflateInit2(&upload->gzip, GZIP_WINDOW) == Z_OK);
    else if (strcasecmp(coding, "identity") != 0)
        return NOT_IMPLEMENTED("any Content-Encoding but gzip");
    NEED(upload->written = json_array());
    TRY(agent_begin(upload->visit, "CopyIn", json_pack("{sb}", "in_place", true), false));
    if (strncasecmp(type, "multipart/", strlen("multipart/")) == 0)
        return multipart_open(&upload->form, type);
    return begin_file(upload, "file", "");
}

static int copy_in(struct upload *upload)
{
    struct client *api = &upload->visit->api;
    struct blob piece;
    int more;

    TRY(begin_upload(upload));
    while ((more = visit_read(upload->visit, &piece)) > 0)
        TRY((upload->is_compressed ? take_compressed : take_plain)(upload, piece));
    TRY(more);
    if (upload->is_compressed && !upload->is_inflated)
        return fail(EBADMSG, "the body ends in the middle of its gzip stream");
    if (upload->form.unread)
        TRY(multipart_end(&upload->form));
    client_end_input(api);
    return client_reply(api, NULL);
}

int serve_upload(struct visit *visit)
{
    SCOPED(upload_close)
    struct upload upload = {
        .visit = visit, .form = {.on_part = begin_file, .on_data = write_data, .context = &upload}};
    int result = copy_in(&upload);

    /* The API has one status for all that can be used up. */
    TRY(result == -EDQUOT ? -ENOSPC : result);
    return respond_json(visit, 200, "", json_incref(upload.written));
}
