/* The methods for files. Each is one request to a file worker. */
#include <sys/param.h>

#include "daemon/frontend/methods.h"

static int open_worker(struct call *call)
{
    return files_open_worker(call, call->method->on_worker);
}

static int on_request(struct call *call, void *message)
{
    (void)message;
    return session_attach(call, open_worker);
}

static int put_chunk(struct call *call, const Bailey__V1__CopyInRequest *request)
{
    struct files *files = call->state;

    TRY(files_put(files, request->chunk));
    call->busy = files->holds_input = frame_link_is_behind(&files->link);
    return 0;
}

static int on_chunk(struct call *call, void *message)
{
    return call->messages > 1 ? put_chunk(call, message) : on_request(call, message);
}

static int on_last_chunk(struct call *call)
{
    return frame_link_send(&((struct files *)call->state)->link, frame_of_result(0));
}

/* Of these members, a response takes those that it has. */
static int respond(struct call *call, int result)
{
    const struct files *files = call->state;

    TRY(result);
    json_auto_t *summary =
        json_pack("{sI sI}", "files", (json_int_t)files->count, "bytes", (json_int_t)files->bytes);
    NEED(summary);
    return call_finish(call, call_send_json(call, summary));
}

static int change(struct call *call, enum frame_type type, int32_t flags, const char *path,
                  const char *second_path)
{
    ((struct files *)call->state)->on_done = respond;
    return files_request(call->state, (struct frame){.type = type, .value = flags}, path,
                         second_path);
}

static int copy_in(struct call *call)
{
    const Bailey__V1__CopyInRequest *request = call->first;

    TRY(change(call, FRAME_PUT, request->in_place ? FILE_FOLLOW : 0, "", NULL));
    return put_chunk(call, request);
}

static int rename_path(struct call *call)
{
    const Bailey__V1__RenameRequest *request = call->first;

    return change(call, FRAME_RENAME, FILE_FOLLOW, request->path, request->to);
}

static int remove_path(struct call *call)
{
    const Bailey__V1__RemoveFileRequest *request = call->first;

    return change(call, FRAME_REMOVE, FILE_FOLLOW | (request->recursive ? FILE_RECURSIVE : 0),
                  request->path, NULL);
}

static int send_data(struct call *call, ProtobufCBinaryData data)
{
    Bailey__V1__FileChunk chunk = BAILEY__V1__FILE_CHUNK__INIT;

    chunk.data = data;
    return call_send(call, &chunk.base);
}

/* Each entry or change that comes is a message of the answer. */
static int stream(struct call *call, struct frame request, const char *path)
{
    struct files *files = call->state;

    files->on_entry = files->on_entry ?: call_send_json;
    files->on_done = call_finish;
    return files_request(files, request, path, NULL);
}

static int copy_out(struct call *call)
{
    const Bailey__V1__CopyOutRequest *request = call->first;

    ((struct files *)call->state)->on_data = send_data;
    return stream(call,
                  (struct frame){.type = FRAME_GET,
                                 .value = (request->follow ? FILE_FOLLOW : 0) |
                                          (request->symlinks ? FILE_LINKS : 0)},
                  request->path);
}

static int stat_path(struct call *call)
{
    const Bailey__V1__StatRequest *request = call->first;

    return stream(
        call,
        (struct frame){.type = FRAME_GET,
                       .value = FILE_FOLLOW | FILE_NAMES | (request->follow ? 0 : FILE_LINKS)},
        request->path);
}

static int send_unless_top(struct call *call, const json_t *entry)
{
    bool is_top = ((struct files *)call->state)->count++ == 0;

    return is_top && json_flag(entry, "folder") ? 0 : call_send_json(call, entry);
}

static int list_path(struct call *call)
{
    const Bailey__V1__ListFilesRequest *request = call->first;
    uint32_t usual_depth = request->recursive ? TREE_DEPTH_MAX : 1;

    ((struct files *)call->state)->on_entry = send_unless_top;
    return stream(call,
                  (struct frame){.type = FRAME_GET,
                                 .id = MIN(request->depth, TREE_DEPTH_MAX) ?: usual_depth,
                                 .value = FILE_FOLLOW | FILE_NAMES},
                  request->path);
}

static int watch_path(struct call *call)
{
    const Bailey__V1__WatchFilesRequest *request = call->first;

    return stream(call,
                  (struct frame){.type = FRAME_WATCH,
                                 .value = FILE_FOLLOW | (request->recursive ? FILE_RECURSIVE : 0)},
                  request->path);
}

#define FILE_METHOD(variable, text, request)                                                       \
    const struct method variable = {.name = (text),                                                \
                                    .state_size = sizeof(struct files),                            \
                                    .on_message = on_request,                                      \
                                    .on_worker = (request),                                        \
                                    .on_room = files_resume,                                       \
                                    .close = files_close_worker}

FILE_METHOD(method_copy_out, "CopyOut", copy_out);
FILE_METHOD(method_stat, "Stat", stat_path);
FILE_METHOD(method_list_files, "ListFiles", list_path);
FILE_METHOD(method_rename, "Rename", rename_path);
FILE_METHOD(method_remove_file, "RemoveFile", remove_path);
FILE_METHOD(method_watch_files, "WatchFiles", watch_path);
const struct method method_copy_in = {.name = "CopyIn",
                                      .streams_input = true,
                                      .state_size = sizeof(struct files),
                                      .on_message = on_chunk,
                                      .on_worker = copy_in,
                                      .on_end = on_last_chunk,
                                      .close = files_close_worker};
