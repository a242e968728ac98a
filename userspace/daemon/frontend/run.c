/* Run: claim, copy in, exec and copy out, in one session with which the sandbox ends. */
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/fd.h"
#include "daemon/frontend/methods.h"

#define REPLY_DEFAULT (3 << 20)
#define REPLY_MAX (16 << 20)
#define ENTRY_OVERHEAD 96

struct run_call {
    struct upload upload;
    struct pipes pipes;
    const Bailey__V1__RunRequest *request;
    json_t *sandbox, *result, *entries;
    size_t next; /* of the files that go in, then of the entries */
    size_t room;
    bool truncated;
    struct evbuffer *outputs[2];
    VEC(Bailey__V1__FileChunk *) files;
};

static ProtobufCBinaryData content_of(struct evbuffer *buffer)
{
    return (ProtobufCBinaryData){evbuffer_get_length(buffer), evbuffer_pullup(buffer, -1)};
}

static int conclude(struct call *call)
{
    Bailey__V1__RunResponse response = BAILEY__V1__RUN_RESPONSE__INIT;
    struct run_call *run = call->state;

    NEED(response.sandbox = message_from_json(&call->arena, DESCRIPTOR(sandbox), run->sandbox));
    NEED(response.result = message_from_json(&call->arena, DESCRIPTOR(result), run->result));
    response.stdout = content_of(run->outputs[0]);
    response.stderr = content_of(run->outputs[1]);
    NEED((response.stdout.data || !response.stdout.len) &&
         (response.stderr.data || !response.stderr.len));
    response.files = run->files.at;
    response.n_files = run->files.count;
    response.truncated = run->truncated;
    TRY(call_send(call, &response.base));
    return call_finish(call, 0);
}

static answer_handler on_opened;

static int collect(struct call *call)
{
    struct run_call *run = call->state;

    for (const json_t *entry; (entry = json_array_get(run->entries, run->next++));) {
        Bailey__V1__FileChunk *file =
            message_from_json(&call->arena, DESCRIPTOR(file_chunk), entry);
        uint64_t size = json_count(entry, "size");

        NEED(file);
        size_t overhead = strlen(file->path) + strlen(file->skipped) + ENTRY_OVERHEAD;
        run->truncated |= size + overhead > run->room;
        if (overhead > run->room)
            break;
        run->room -= overhead;
        TRY(VEC_PUSH(&call->arena, &run->files, file));
        if (size > run->room) {
            file->skipped = "it does not fit in reply_limit; use Create and CopyOut";
        } else if (size > 0) {
            run->room -= file->data.len = size;
            return call_ask(call, json_pack("{ss ss}", "op", "get", "path", file->path), NULL, 0,
                            on_opened);
        }
    }
    return conclude(call);
}

static int on_opened(struct call *call, struct parcel *answer)
{
    struct run_call *run = call->state;
    Bailey__V1__FileChunk *file = run->files.at[run->files.count - 1];
    ssize_t got = 0;

    NEED(file->skipped = arena_strdup(&call->arena, json_member(answer->json, "skipped") ?: ""));
    NEED(file->data.data = arena_alloc(&call->arena, file->data.len, 1));
    if (answer->fd_count > 0 && (got = read(answer->fds[0], file->data.data, file->data.len)) < 0)
        return fail_errno("cannot read %s", file->path);
    file->data.len = got;
    return collect(call);
}

static int on_listed(struct call *call, struct parcel *answer)
{
    struct run_call *run = call->state;

    run->entries = json_incref(json_object_get(answer->json, "entries"));
    run->next = 0;
    return collect(call);
}

static int on_result(struct call *call, struct parcel *answer)
{
    struct run_call *run = call->state;

    run->result = json_incref(answer->json);
    TRY(pipes_drain(&run->pipes));
    if (!*run->request->collect)
        return conclude(call);
    /* A path that the command did not make must not cost the caller its result. */
    return call_ask(
        call, json_pack("{ss ss sb}", "op", "list", "path", run->request->collect, "lenient", true),
        NULL, 0, on_listed);
}

static int deliver(struct call *call, int stream, ProtobufCBinaryData data)
{
    struct run_call *run = call->state;
    size_t size = MIN(data.len, run->room);

    run->truncated |= size < data.len;
    run->room -= size;
    NEED(evbuffer_add(run->outputs[stream - 1], data.data, size) == 0);
    return 0;
}

static int send_files(struct call *call)
{
    struct run_call *run = call->state;
    const Bailey__V1__RunRequest *request = run->request;

    while (run->next <= request->n_files) {
        size_t index = run->next++;
        int done =
            upload_chunk(call, index < request->n_files ? request->files[index] : NULL, send_files);

        if (done <= 0)
            return done;
    }
    run->pipes.deliver = deliver;
    TRY(pipes_start(&run->pipes, call, request->command, !*request->collect, on_result));
    return pipes_feed(&run->pipes, request->stdin, true);
}

static int on_claimed(struct call *call, struct parcel *answer)
{
    ((struct run_call *)call->state)->sandbox = json_incref(answer->json);
    return send_files(call);
}

static int on_message(struct call *call, void *message)
{
    const Bailey__V1__RunRequest *request = message;
    struct run_call *run = call->state;
    json_t *claim;

    if (!request->command || request->command->n_argv == 0)
        return fail(EINVAL, "there is no command to run");
    if (request->reply_limit > REPLY_MAX)
        return fail(EINVAL, "reply_limit is at most %d; use Exec and CopyOut for more", REPLY_MAX);
    run->request = request;
    run->room = request->reply_limit ?: REPLY_DEFAULT;
    NEED((run->outputs[0] = evbuffer_new()) && (run->outputs[1] = evbuffer_new()));
    TRY(request_from_message("claim", request, &claim));
    json_object_del(claim, "command");
    json_object_del(claim, "files");
    return call_ask_manager(call, claim, on_claimed);
}

static int on_room(struct call *call)
{
    return pipes_resume(&((struct run_call *)call->state)->pipes);
}

static void close_run(struct call *call)
{
    struct run_call *run = call->state;

    upload_close(&run->upload);
    pipes_close(&run->pipes);
    json_decref(run->sandbox);
    json_decref(run->result);
    json_decref(run->entries);
    for (int i = 0; i < 2; i++)
        if (run->outputs[i])
            evbuffer_free(run->outputs[i]);
}

const struct method method_run = {"Run",   false,    sizeof(struct run_call), on_message, NULL,
                                  on_room, close_run};
