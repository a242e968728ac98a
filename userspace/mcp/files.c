/* The tools for files. They take a path as a command would. */
#include <sys/stat.h>

#include "base/base64.h"
#include "mcp/message.h"
#include "mcp/tools.h"
#include "supervisor/files.h"

#define FILE_BYTES_MAX (4 << 20)
#define LISTED_MAX 1000

/* One request to a file worker. */
struct file_request {
    struct tool_call *call;
    struct arena arena;
    const char *path;
    struct frame_link link;
    int (*take)(struct file_request *request, const struct frame *frame);
    int result; /* 1 until it is known */
    const char *why;
    char *content;
    size_t size;
    const char *folder; /* that listed paths are relative to */
    json_t *entries;
    size_t top_names, seen;
    unsigned depth;
};

static void request_close(struct file_request *request)
{
    frame_link_close(&request->link);
    arena_free(&request->arena);
}

static void on_frame(void *context, int result, const struct frame *frame)
{
    struct file_request *request = context;
    bool ends = frame && (frame->type == FRAME_DONE || frame->type == FRAME_FAILED);

    if (frame)
        result = ends || !request->take ? frame_result(frame) : request->take(request, frame);
    if (result == 0 && !ends)
        return;
    request->result = result;
    request->why = arena_strdup(&request->arena, error_message());
    frame_link_close(&request->link);
}

/* Starts a worker, and sends it the request's first frame. */
static int begin(struct file_request *request, enum frame_type type, int32_t flags)
{
    struct supervisor *supervisor = request->call->supervisor;
    const char *path = json_member(request->call->arguments, "path") ?: ".";

    NEED(request->path = path_join(&request->arena, supervisor->sandbox.plan->resolved.cwd, path));
    int stream = files_open(supervisor);
    TRY(stream);
    struct frame first = frame_of_text(type, flags | FILE_FOLLOW, request->path);
    first.id = request->depth;
    request->link = (struct frame_link){.on_frame = on_frame, .context = request};
    request->result = 1;
    return frame_link_open(&request->link, supervisor->loop, stream)
               ?: frame_link_send(&request->link, first);
}

static int await(struct file_request *request)
{
    while (request->result > 0 && tool_call_goes_on(request->call))
        supervisor_step(request->call->supervisor);
    if (request->result > 0)
        return fail(EPIPE, "the sandbox has ended");
    return request->result < 0 ? fail(-request->result, "%s", request->why ?: "out of memory") : 0;
}

static int take_content(struct file_request *request, const struct frame *frame)
{
    struct tree_entry entry = {.skipped = "", .mode = S_IFREG, .size = request->size + frame->size};

    if (frame->type != FRAME_DATA)
        TRY(entry_unpack(frame, &entry));
    if (!S_ISREG(entry.mode) || *entry.skipped)
        return fail(EINVAL, "%s: %s", request->path,
                    *entry.skipped ? entry.skipped : "it is not a regular file");
    if (entry.size > FILE_BYTES_MAX)
        return fail(EFBIG, "%s: it is larger than the limit of %d KiB", request->path,
                    FILE_BYTES_MAX >> 10);
    if (frame->type == FRAME_DATA)
        request->size =
            (char *)mempcpy(request->content + request->size, frame->bytes, frame->size) -
            request->content;
    return 0;
}

static const char *picture_type(struct blob content)
{
    static const char *const marks[][2] = {
        {"\x89PNG\r\n\x1a\n", "image/png"}, {"\xff\xd8\xff", "image/jpeg"}, {"GIF8", "image/gif"}};

    for (size_t i = 0; i < COUNT(marks); i++)
        if (text_after(content.data, marks[i][0]))
            return marks[i][1];
    return NULL;
}

int tool_read_file(struct tool_call *call)
{
    SCOPED(request_close) struct file_request request = {.call = call, .take = take_content};
    json_t *item;

    NEED(request.content = arena_alloc(&request.arena, FILE_BYTES_MAX + 1, 1));
    TRY(begin(&request, FRAME_GET, 0) ?: await(&request));

    struct blob content = {request.content, request.size};
    json_t *text = strlen(content.data) == content.size ? json_string(content.data) : NULL;
    if (text)
        item = json_pack("{ss so}", "type", "text", "text", text);
    else if (picture_type(content))
        item = json_pack("{ss ss so}", "type", "image", "mimeType", picture_type(content), "data",
                         json_string(base64_encode(&request.arena, content)));
    else
        item = json_pack("{ss s{ss ss so}}", "type", "resource", "resource", "uri", "bailey:file",
                         "mimeType", "application/octet-stream", "blob",
                         json_string(base64_encode(&request.arena, content)));
    NEED(call->result = json_pack("{s[o]}", "content", item));
    return 0;
}

int tool_write_file(struct tool_call *call)
{
    const char *encoding = json_member(call->arguments, "encoding") ?: "utf-8";
    const json_t *given = json_object_get(call->arguments, "content");
    struct blob content = {json_string_value(given), json_string_length(given)};
    SCOPED(request_close) struct file_request request = {.call = call};
    SCOPED(frame_release) struct frame entry = {0};

    if (text_is(encoding, "base64") && strlen(content.data) == content.size)
        TRY(base64_decode(&request.arena, content.data, &content));
    else if (!text_is(encoding, "utf-8"))
        return fail(EINVAL, "the content must be utf-8 or base64");
    TRY(begin(&request, FRAME_PUT, 0));
    TRY(entry_pack(&(struct tree_entry){request.path, "", "", S_IFREG | 0666, 0, 0, false}, &entry)
            ?: frame_link_send(&request.link, entry));
    for (size_t at = 0; at < content.size; at += TREE_CHUNK_SIZE)
        TRY(frame_link_send(&request.link,
                            (struct frame){.type = FRAME_DATA,
                                           .bytes = (char *)content.data + at,
                                           .size = content.size - at < TREE_CHUNK_SIZE
                                                       ? content.size - at
                                                       : TREE_CHUNK_SIZE}));
    TRY(frame_link_send(&request.link, frame_of_result(0)) ?: await(&request));

    json_auto_t *answer = json_pack("{sI}", "bytes", (json_int_t)content.size);
    return tool_answer(call, answer, false);
}

static size_t count_names(const char *path)
{
    size_t count = 0;

    for (size_t length; (length = path_next(&path)); path += length)
        count++;
    return count;
}

/* The first entry is the top, and of the others only those of the newest level are wanted. */
static int take_name(struct file_request *request, const struct frame *frame)
{
    struct tree_entry entry;

    TRY(entry_unpack(frame, &entry));
    if (request->depth == 0)
        request->top_names = count_names(entry.path);
    if (count_names(entry.path) != request->top_names + request->depth ||
        ++request->seen > LISTED_MAX)
        return 0;
    const char *rest =
        path_within(entry.path, request->folder) ? entry.path + strlen(request->folder) : "";
    json_t *path = json_from_bytes(blob_of(*rest ? rest + (*rest == '/') : "."));
    bool is_plain = tree_carries(entry.mode, false) && !*entry.skipped;
    NEED(json_array_append_new(
             request->entries,
             is_plain
                 ? json_pack("{so sI sb}", "path", path, "size", (json_int_t)entry.size, "folder",
                             S_ISDIR(entry.mode))
                 : json_pack("{so so}", "path", path, "skipped",
                             json_text(*entry.skipped
                                           ? entry.skipped
                                           : "it is neither a regular file nor a folder"))) == 0);
    return 0;
}

/* It goes level by level, so that a list that is cut short still has the top of the tree. */
int tool_list_files(struct tool_call *call)
{
    const char *cwd = call->supervisor->sandbox.plan->resolved.cwd,
               *path = json_member(call->arguments, "path") ?: ".";
    json_auto_t *entries = json_array();
    SCOPED(request_close)
    struct file_request request = {.call = call,
                                   .take = take_name,
                                   .entries = entries,
                                   .folder = *path != '/' || path_within(path, cwd) ? cwd
                                             : path_within(path, WORKSPACE)         ? WORKSPACE
                                                                                    : "/"};

    for (size_t before = SIZE_MAX; request.seen != before && request.seen <= LISTED_MAX;
         request.depth++) {
        before = request.seen;
        TRY(begin(&request, FRAME_GET, FILE_NAMES) ?: await(&request));
    }
    json_auto_t *answer =
        json_pack("{so sO sI}", "folder", json_from_bytes(blob_of(request.folder)), "files",
                  entries, "left_out", (json_int_t)(request.seen - json_array_size(entries)));
    return tool_answer(call, answer, false);
}
