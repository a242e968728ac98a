/* The frontend talks straight to a file worker in the sandbox, so root reads none of the files. */
#include <sys/stat.h>

#include "base/path.h"
#include "daemon/frontend/methods.h"

/* Paths in /workspace are given relative to it. One that is not UTF-8 is escaped. */
static json_t *path_to_json(const char *path)
{
    const char *rest = path_within(path, WORKSPACE) ? path + strlen(WORKSPACE) : NULL;

    return json_utf8(!rest ? path : *rest ? rest + 1 : ".");
}

static json_t *entry_to_json(const struct tree_entry *entry)
{
    const char *kind = S_ISREG(entry->mode)   ? "file"
                       : S_ISDIR(entry->mode) ? "folder"
                       : S_ISLNK(entry->mode) ? "symlink"
                                              : "other";
    const char *skipped = text_is_utf8(entry->path) && text_is_utf8(entry->target)
                              ? entry->skipped
                              : "its name is not UTF-8";

    if (*skipped)
        return json_pack("{so so ss}", "path", path_to_json(entry->path), "skipped",
                         json_text(skipped), "kind", kind);
    return json_pack("{so ss si sI sI sb ss sb}", "path", path_to_json(entry->path), "kind", kind,
                     "mode", entry->mode & 0777, "size", (json_int_t)entry->size, "modified_ns",
                     (json_int_t)(entry->modified > 0 ? entry->modified : 0), "folder",
                     S_ISDIR(entry->mode), "symlink", entry->target, "own", entry->own);
}

static int frame_to_json(const struct frame *frame, json_t **out)
{
    static const char *const changes[] = {"watching", "created", "modified", "removed"};
    struct tree_entry entry;

    if (frame->type == FRAME_CHANGE && (uint32_t)frame->value < COUNT(changes)) {
        NEED(*out = json_pack("{so ss}", "path", path_to_json(frame->bytes), "change",
                              changes[frame->value]));
        return 0;
    }
    TRY(entry_unpack(frame, &entry));
    NEED(*out = entry_to_json(&entry));
    return 0;
}

static int take_frame(struct files *files, const struct frame *frame)
{
    json_auto_t *json = NULL;

    if (frame->type == FRAME_DONE || frame->type == FRAME_FAILED) {
        frame_link_close(&files->link);
        return files->on_done(files->call, frame_result(frame));
    }
    if (frame->type == FRAME_DATA ? !files->on_data : !files->on_entry)
        return fail(EPROTO, "the sandbox sent what was not asked for");
    if (frame->type == FRAME_DATA)
        return files->skips
                   ? 0
                   : files->on_data(files->call,
                                    (ProtobufCBinaryData){frame->size, (uint8_t *)frame->bytes});
    TRY(frame_to_json(frame, &json));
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

int files_request(struct files *files, struct frame request, const char *path,
                  const char *second_path)
{
    SCOPED_ARENA arena = {0};

    NEED((path = path_join(&arena, WORKSPACE, path)) &&
         (!second_path || (second_path = path_join(&arena, WORKSPACE, second_path))));
    request.size = strlen(path) + (second_path ? 1 + strlen(second_path) : 0);
    NEED(request.bytes = arena_alloc(&arena, request.size + 2, 1));
    stpcpy(stpcpy(request.bytes, path) + 1, second_path ?: "");
    return frame_link_send(&files->link, request);
}

int files_put(struct files *files, const Bailey__V1__FileChunk *chunk)
{
    SCOPED(frame_release) struct frame frame = {0};
    SCOPED_ARENA arena = {0};

    if (chunk && *chunk->path) {
        struct tree_entry entry = {path_join(&arena, WORKSPACE, chunk->path),
                                   chunk->symlink,
                                   "",
                                   chunk->mode & 0777,
                                   0,
                                   0,
                                   false};

        NEED(entry.path);
        entry.mode = chunk->folder     ? S_IFDIR | (entry.mode ?: 0755)
                     : *chunk->symlink ? S_IFLNK
                                       : S_IFREG | (entry.mode ?: 0644);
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
