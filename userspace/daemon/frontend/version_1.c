/*
 * The adapter for sandboxes that an agent of release 0.1.0 started. Their sessions know "exec",
 * "signal" and "remove" as today's do, and copy with requests of their own, which pass files:
 *
 *   put    path, mode, folder     answered with a file, which the next put commits
 *   list   path                   entries
 *   get    path                   answered with a file, or with why it is skipped
 *
 * They answer at once, so these calls wait.
 */
#include <sys/param.h>

#include "daemon/frontend/methods.h"

#define PATIENCE_MILLISECONDS 60000

struct old_copy {
    int file;
    json_t *entries;
    uint64_t files,
        bytes; /* outward: the entries that have been sent, and what is left of the last */
};

static int ask(struct call *call, json_t *request, struct message *answer)
{
    struct old_copy *copy = call->state;

    fd_close(&copy->file);
    TRY(message_send(call->channel, request, NULL, 0));
    TRY(message_await(call->channel, PATIENCE_MILLISECONDS, answer));
    copy->file = answer->fd_count ? fd_take(&answer->fds[0]) : -1;
    return message_failure(answer->json);
}

static int put(struct call *call, void *message)
{
    const Bailey__V1__FileChunk *chunk = ((Bailey__V1__CopyInRequest *)message)->chunk;
    struct old_copy *copy = call->state;
    SCOPED_MESSAGE answer = {0};
    json_t *request;

    if (chunk && *chunk->symlink)
        return fail(ENOTSUP, "%s is a symlink, and " SESSION_TOO_OLD, chunk->path);
    if (chunk && *chunk->path) {
        TRY(request_from_message("put", chunk, &request) ?: ask(call, request, &answer));
        copy->files += copy->file >= 0;
    }
    if (!chunk || chunk->data.len == 0)
        return 0;
    copy->bytes += chunk->data.len;
    return copy->file < 0 ? fail(EINVAL, "data must follow the path of a file")
                          : fd_write_all(copy->file, chunk->data.data, chunk->data.len);
}

static int end_put(struct call *call)
{
    const struct old_copy *copy = call->state;
    json_auto_t *summary =
        json_pack("{sI sI}", "files", (json_int_t)copy->files, "bytes", (json_int_t)copy->bytes);
    SCOPED_MESSAGE answer = {0};

    NEED(summary);
    return call_finish(call, ask(call, json_pack("{ss}", "op", "put"), &answer)
                                 ?: call_send_json(call, summary));
}

static int list(struct call *call, void *message)
{
    SCOPED_MESSAGE answer = {0};
    json_t *request;

    TRY(request_from_message("list", message, &request) ?: ask(call, request, &answer));
    ((struct old_copy *)call->state)->entries =
        json_incref(json_object_get(answer.json, "entries"));
    return 0;
}

static int send_next(struct call *call, struct old_copy *copy)
{
    Bailey__V1__FileChunk chunk = BAILEY__V1__FILE_CHUNK__INIT;
    uint8_t buffer[API_CHUNK_SIZE];
    ssize_t got = copy->file < 0 ? 0 : read(copy->file, buffer, MIN(sizeof(buffer), copy->bytes));
    SCOPED_MESSAGE answer = {0};

    if (got != 0) {
        copy->bytes -= got;
        chunk.data = (ProtobufCBinaryData){got, buffer};
        return got < 0 ? fail_errno("cannot read a file") : call_send(call, &chunk.base);
    }
    json_t *entry = json_array_get(copy->entries, copy->files++);
    if (!entry)
        return call_finish(call, 0);
    if ((copy->bytes = json_count(entry, "size"))) {
        TRY(ask(call, json_pack("{ss ss}", "op", "get", "path", json_member(entry, "path")),
                &answer));
        NEED(json_object_update(entry, answer.json) == 0);
    }
    return call_send_json(call, entry);
}

static int send_some(struct call *call)
{
    while (call->state && call_has_room(call))
        TRY(send_next(call, call->state));
    return 0;
}

static void close_copy(struct call *call)
{
    struct old_copy *copy = call->state;

    fd_close(&copy->file);
    json_decref(copy->entries);
}

/* Such a supervisor would pass over what it does not know, and do something else. */
static bool is_of_version_1(const struct call *call)
{
    const Bailey__V1__ExecInput *exec = call->first;
    const Bailey__V1__CopyOutRequest *copy_out = call->first;

    if (call->method == &method_exec)
        return !*exec->command->cwd && !exec->command->terminal && !exec->command->keep_children &&
               !exec->command->interpreter;
    if (call->method == &method_copy_in)
        return !((const Bailey__V1__CopyInRequest *)call->first)->in_place;
    return call->method == &method_copy_out ? !copy_out->follow && !copy_out->symlinks
                                            : text_is(call->method->name, "Remove");
}

int version_1_serve(struct call *call, call_step *usual)
{
    static const struct method copy_in = {.name = "CopyIn",
                                          .streams_input = true,
                                          .on_message = put,
                                          .on_end = end_put,
                                          .close = close_copy};
    static const struct method copy_out = {
        .name = "CopyOut", .on_message = list, .on_room = send_some, .close = close_copy};

    if (!is_of_version_1(call))
        return fail(ENOTSUP, SESSION_TOO_OLD);
    if (call->method != &method_copy_in && call->method != &method_copy_out)
        return usual(call);
    struct old_copy *copy = arena_alloc(&call->arena, 1, sizeof(*copy));
    NEED(copy);
    copy->file = -1;
    call->state = copy;
    call->method = call->method == &method_copy_in ? &copy_in : &copy_out;
    call->busy = false;
    return call->method->on_message(call, call->first);
}
