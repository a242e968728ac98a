/* Files. The frontend talks straight to a worker in the sandbox, so root reads none of them. */
#include <sys/stat.h>

#include "base/path.h"
#include "daemon/frontend/methods.h"

static const char *inside(struct call *call, const char *path)
{
    return path_join(&call->scratch, WORKSPACE, path);
}

/* An entry has the members of a FileChunk. */
static int entry_to_json(const struct tree_entry *entry, json_t **out)
{
    const char *rest = path_within(entry->path, WORKSPACE) ? entry->path + strlen(WORKSPACE) : NULL;
    const char *path = !rest ? entry->path : *rest ? rest + 1 : ".";
    bool is_text = text_is_utf8(path) && text_is_utf8(entry->target);

    if (is_text && !*entry->skipped)
        *out = json_pack("{ss si sI sb}", "path", path, "mode", entry->mode & 0777, "size",
                         (json_int_t)entry->size, "folder", S_ISDIR(entry->mode));
    else
        *out = json_pack("{so so}", "path", is_text ? json_string(path) : json_text(path),
                         "skipped", json_text(is_text ? entry->skipped : "its name is not UTF-8"));
    NEED(*out);
    return 0;
}

static int take_frame(struct files *files, const struct frame *frame)
{
    json_auto_t *json = NULL;
    struct tree_entry entry;

    if (frame->type == FRAME_DONE || frame->type == FRAME_FAILED) {
        frame_link_close(&files->link);
        return files->on_done(files->call, frame_result(frame));
    }
    if (!files->on_entry)
        return fail(EPROTO, "the sandbox sent what was not asked for");
    if (frame->type == FRAME_DATA)
        return files->skips
                   ? 0
                   : files->on_data(files->call,
                                    (ProtobufCBinaryData){frame->size, (uint8_t *)frame->bytes});
    TRY(entry_unpack(frame, &entry));
    TRY(entry_to_json(&entry, &json));
    files->skips = json_member(json, "skipped");
    return files->on_entry(files->call, json);
}

static void on_frame(void *context, int result, const struct frame *frame)
{
    struct files *files = context;
    struct call *call = files->call;

    if (result == -EPIPE)
        result = fail(EPIPE, "the sandbox ended, or ran out of memory, before it could answer");
    if (result == 0 && frame)
        result = take_frame(files, frame);
    else if (result == 0 && files->holds_input)
        call->busy = files->holds_input = false;
    if (call->state && files->link.readable && !call_has_room(call))
        event_del(files->link.readable);
    call_settle(call, result);
}

static int on_opened(struct call *call, struct message *answer)
{
    struct files *files = call->state;

    if (answer->fd_count != 1)
        return fail(EPROTO, "the sandbox gave no way to its files");
    files->call = call;
    files->link = (struct frame_link){.on_frame = on_frame, .context = files};
    TRY(frame_link_open(&files->link, call->loop, fd_take(&answer->fds[0])));
    return files->on_open(call);
}

int files_open_worker(struct call *call, call_step *then)
{
    ((struct files *)call->state)->on_open = then;
    return call_ask(call, json_pack("{ss}", "op", "files"), NULL, 0, on_opened);
}

int files_request(struct files *files, enum frame_type type, int32_t flags, const char *path)
{
    NEED(path = inside(files->call, path));
    if (!path_within(path, WORKSPACE))
        return fail(EINVAL, "%s: only paths in " WORKSPACE " can be copied", path);
    return frame_link_send(&files->link, frame_of_text(type, flags, path));
}

int files_put(struct files *files, const Bailey__V1__FileChunk *chunk)
{
    SCOPED(frame_release) struct frame frame = {0};
    SCOPED_ARENA arena = {0};

    if (chunk && *chunk->path) {
        struct tree_entry entry = {
            path_join(&arena, WORKSPACE, chunk->path), "", "", chunk->mode & 0777, 0, 0};

        NEED(entry.path);
        if (!path_within(entry.path, WORKSPACE))
            return fail(EINVAL, "%s: only paths in " WORKSPACE " can be copied", entry.path);
        entry.mode =
            chunk->folder ? S_IFDIR | (entry.mode ?: 0755) : S_IFREG | (entry.mode ?: 0644);
        files->count += !chunk->folder;
        TRY(entry_pack(&entry, &frame) ?: frame_link_send(&files->link, frame));
    }
    if (!chunk || chunk->data.len == 0)
        return 0;
    files->bytes += chunk->data.len;
    return frame_link_send(&files->link, (struct frame){.type = FRAME_DATA,
                                                        .size = chunk->data.len,
                                                        .bytes = (char *)chunk->data.data});
}

int files_resume(struct call *call)
{
    const struct files *files = call->state;

    return files->link.readable && call_has_room(call) ? loop_event_arm(files->link.readable) : 0;
}

void files_close_worker(struct call *call)
{
    frame_link_close(&((struct files *)call->state)->link);
}

/* CopyIn */

static int put_chunk(struct call *call, const Bailey__V1__CopyInRequest *request)
{
    struct files *files = call->state;

    TRY(files_put(files, request->chunk));
    call->busy = files->holds_input = frame_link_is_behind(&files->link);
    return 0;
}

static int on_copied_in(struct call *call, int result)
{
    const struct files *files = call->state;
    json_auto_t *summary = result < 0 ? NULL
                                      : json_pack("{sI sI}", "files", (json_int_t)files->count,
                                                  "bytes", (json_int_t)files->bytes);

    TRY(result);
    NEED(summary);
    return call_finish(call, call_send_json(call, summary));
}

static int begin_copy_in(struct call *call)
{
    struct files *files = call->state;

    files->on_done = on_copied_in;
    TRY(files_request(files, FRAME_PUT, 0, ""));
    return put_chunk(call, call->first);
}

static int open_copy_in(struct call *call)
{
    return files_open_worker(call, begin_copy_in);
}

static int on_copy_in(struct call *call, void *message)
{
    const Bailey__V1__CopyInRequest *request = message;

    return call->messages > 1 ? put_chunk(call, request)
                              : session_attach(call, request->sandbox, open_copy_in);
}

static int end_copy_in(struct call *call)
{
    return frame_link_send(&((struct files *)call->state)->link, frame_of_result(0));
}

const struct method method_copy_in = {"CopyIn",    true, sizeof(struct files), on_copy_in,
                                      end_copy_in, NULL, files_close_worker};

/* CopyOut */

static int send_data(struct call *call, ProtobufCBinaryData data)
{
    Bailey__V1__FileChunk chunk = BAILEY__V1__FILE_CHUNK__INIT;

    chunk.data = data;
    return call_send(call, &chunk.base);
}

static int begin_copy_out(struct call *call)
{
    const Bailey__V1__CopyOutRequest *request = call->first;
    struct files *files = call->state;

    files->on_entry = call_send_json;
    files->on_data = send_data;
    files->on_done = call_finish;
    return files_request(files, FRAME_GET, 0, request->path);
}

static int open_copy_out(struct call *call)
{
    return files_open_worker(call, begin_copy_out);
}

static int on_copy_out(struct call *call, void *message)
{
    return session_attach(call, ((Bailey__V1__CopyOutRequest *)message)->sandbox, open_copy_out);
}

const struct method method_copy_out = {"CopyOut", false,        sizeof(struct files), on_copy_out,
                                       NULL,      files_resume, files_close_worker};
