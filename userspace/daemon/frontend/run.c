/* Run: claim, copy in, exec and copy out, in one session with which the sandbox ends. */
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/fd.h"
#include "daemon/frontend/methods.h"

#define REPLY_DEFAULT (3 << 20)
#define REPLY_MAX (16 << 20)
#define ENTRY_OVERHEAD 96

struct run_call {
    struct files worker;
    struct pipes pipes;
    const Bailey__V1__RunRequest *request;
    json_t *sandbox, *result;
    Bailey__V1__FileChunk *filling; /* or null */
    size_t expected;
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

static int take_entry(struct call *call, const json_t *entry)
{
    struct run_call *run = call->state;
    size_t overhead = strlen(json_member(entry, "path")) +
                      strlen(json_member(entry, "skipped") ?: "") + ENTRY_OVERHEAD;

    run->filling = NULL;
    run->expected = json_count(entry, "size");
    run->truncated |= run->expected + overhead > run->room;
    if (overhead > run->room)
        return conclude(call);
    run->room -= overhead;

    Bailey__V1__FileChunk *file = message_from_json(&call->arena, DESCRIPTOR(file_chunk), entry);
    NEED(file && (file->path = arena_strdup(&call->arena, file->path)) &&
         (file->skipped = arena_strdup(&call->arena, file->skipped)));
    file->symlink = ""; /* none was asked for */
    if (run->expected > run->room) {
        file->skipped = "it does not fit in reply_limit; use Create and CopyOut";
    } else if (run->expected > 0) {
        run->room -= run->expected;
        NEED(file->data.data = arena_alloc(&call->arena, run->expected, 1));
        run->filling = file;
    }
    return VEC_PUSH(&call->arena, &run->files, file);
}

static int take_data(struct call *call, ProtobufCBinaryData data)
{
    const struct run_call *run = call->state;
    ProtobufCBinaryData *content = run->filling ? &run->filling->data : NULL;

    if (content && data.len <= run->expected - content->len)
        content->len =
            (uint8_t *)mempcpy(content->data + content->len, data.data, data.len) - content->data;
    return 0;
}

/* A path that the command did not make must not cost the caller its result. */
static int on_collected(struct call *call, int result)
{
    const struct run_call *run = call->state;
    json_auto_t *entry = result == 0 ? NULL
                                     : json_pack("{ss so}", "path", run->request->collect,
                                                 "skipped", json_text(error_message()));

    NEED(entry || result == 0);
    if (entry)
        TRY(take_entry(call, entry));
    return call->state ? conclude(call) : 0;
}

static int collect(struct call *call)
{
    struct run_call *run = call->state;

    run->worker.on_entry = take_entry;
    run->worker.on_data = take_data;
    run->worker.on_done = on_collected;
    return files_request(&run->worker, (struct frame){.type = FRAME_GET}, run->request->collect,
                         NULL);
}

static int on_result(struct call *call, struct message *answer)
{
    struct run_call *run = call->state;

    run->result = json_incref(answer->json);
    TRY(pipes_drain(&run->pipes));
    return *run->request->collect ? files_open_worker(call, collect) : conclude(call);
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

static int send_command(struct call *call, answer_handler *then)
{
    struct run_call *run = call->state;
    json_t *request;

    run->pipes.deliver = deliver;
    TRY(exec_request(run->request->command, !*run->request->collect, &request));
    TRY(pipes_start(&run->pipes, call, request, then));
    return pipes_feed(&run->pipes, run->request->stdin, true);
}

static int on_copied(struct call *call, int result)
{
    TRY(result);
    return send_command(call, on_result);
}

static int send_files(struct call *call)
{
    struct run_call *run = call->state;

    run->worker.on_done = on_copied;
    TRY(files_request(&run->worker, (struct frame){.type = FRAME_PUT}, "", NULL));
    for (size_t i = 0; i < run->request->n_files; i++)
        TRY(files_put(&run->worker, run->request->files[i]));
    return frame_link_send(&run->worker.link, frame_of_result(0));
}

static int on_claimed(struct call *call, struct message *answer)
{
    struct run_call *run = call->state;

    run->sandbox = json_incref(answer->json);
    call->on_answer = on_result;
    return run->request->n_files ? files_open_worker(call, send_files) : 0;
}

static int on_message(struct call *call, void *message)
{
    const Bailey__V1__RunRequest *request = message;
    struct run_call *run = call->state;
    json_t *claim;

    if (!request->command || request->command->n_argv == 0)
        return fail(EINVAL, "there is no command to run");
    if (request->command->terminal)
        return fail(EINVAL, "Run has no terminal; use Create and Exec");
    if (request->reply_limit > REPLY_MAX)
        return fail(EINVAL, "reply_limit is at most %d; use Exec and CopyOut for more", REPLY_MAX);
    run->request = request;
    run->room = request->reply_limit ?: REPLY_DEFAULT;
    NEED((run->outputs[0] = evbuffer_new()) && (run->outputs[1] = evbuffer_new()));
    TRY(request_from_message("claim", request, &claim));
    json_object_del(claim, "command");
    json_object_del(claim, "files");
    TRY(call_ask_manager(call, claim, on_claimed));
    /* With no files to send first, the command waits in the channel for the supervisor. */
    return request->n_files ? 0 : send_command(call, on_claimed);
}

static int on_room(struct call *call)
{
    return pipes_resume(&((struct run_call *)call->state)->pipes);
}

static void close_run(struct call *call)
{
    struct run_call *run = call->state;

    files_close_worker(call);
    pipes_close(&run->pipes);
    json_decref(run->sandbox);
    json_decref(run->result);

    for (int i = 0; i < 2; i++)
        buffer_free(run->outputs[i]);
}

const struct method method_run = {.name = "Run",
                                  .state_size = sizeof(struct run_call),
                                  .on_message = on_message,
                                  .on_room = on_room,
                                  .close = close_run};
