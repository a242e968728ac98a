#include "mcp/server.h"

#include <signal.h>
#include <sys/signalfd.h>

#include "ipc/signals.h"
#include "mcp/message.h"
#include "mcp/revision.h"
#include "mcp/tools.h"
#include "policy/flat.h"
#include "sandbox/update.h"

#define QUEUE_MAX 256
#define PROGRESS_MILLISECONDS 1000

/* A sandbox, and all that ends with it. */
struct mcp_box {
    struct arena arena;
    struct policy policy;
    struct supervisor supervisor;
};

struct mcp {
    const struct mcp_settings *settings;
    struct event_base *loop;
    struct mcp_box *box; /* null after a fault */
    json_t *lines;       /* its policy, with the updates that it has had */
    struct mcp_reader reader;
    loop_event *input;     /* null once it has ended */
    json_t *queue;         /* requests that wait their turn */
    json_t *current;       /* the one that is being served */
    struct tool_call call; /* likewise */
    loop_event *progress;
    bool stopping;
    int status;
};

static int close_box(struct mcp *mcp)
{
    SCOPED_FREE struct mcp_box *box = TAKE(mcp->box);
    int result = box ? supervisor_close(&box->supervisor) : 0;

    if (box)
        arena_free(&box->arena);
    return result;
}

/* The next sandbox must have what `bailey update` gave this one. */
static int drop_faulty_box(struct mcp *mcp)
{
    json_array_clear(mcp->lines);
    TRY(policy_flatten(mcp->box->supervisor.sandbox.plan->policy, mcp->lines));
    return close_box(mcp);
}

/* Whatever the result, close it afterwards. */
static int open_box(struct mcp *mcp)
{
    const struct mcp_settings *settings = mcp->settings;
    struct sandbox_spec spec = settings->spec;
    struct mcp_box *box = calloc(1, sizeof(*box));

    NEED(mcp->box = box);
    spec.policy = &box->policy;
    box->policy.arena = &box->arena;
    TRY(supervisor_init(&box->supervisor, mcp->loop,
                        (struct supervisor_host){.events = settings->events}));
    NEED(json_object_set_new(box->supervisor.about, "program", json_string("mcp")) == 0);
    TRY(sandbox_read_policy(mcp->lines, NULL, &box->policy));
    TRY(supervisor_open(&box->supervisor, &spec, NULL));
    settings->on_open(spec.context, &box->supervisor.sandbox);
    return supervisor_claim(&box->supervisor, settings->settings, settings->input);
}

static void stop(struct mcp *mcp, int status)
{
    mcp->stopping = mcp->call.cancelled = true;
    mcp->status = status;
}

/* Takes over `message`. */
static void send_message(struct mcp *mcp, json_t *message)
{
    SCOPED_FREE char *line =
        message ? json_dumps(message, JSON_COMPACT | JSON_REAL_PRECISION(15)) : NULL;
    size_t length = line ? strlen(line) : 0;

    json_decref(message);
    if (line)
        line[length] = '\n';
    if (!line || fd_write_all(STDOUT_FILENO, line, length + 1) < 0)
        stop(mcp, EXIT_REFUSED);
}

static void cancel(struct mcp *mcp, const json_t *id)
{
    mcp->call.cancelled |= json_equal(id, json_object_get(mcp->current, "id"));
    for (size_t i = json_array_size(mcp->queue); i-- > 0;)
        if (json_equal(id, json_object_get(json_array_get(mcp->queue, i), "id")))
            json_array_remove(mcp->queue, i);
}

static void report_progress(struct mcp *mcp, const json_t *request)
{
    json_t *token = json_object_get(json_object_get(json_object_get(request, "params"), "_meta"),
                                    "progressToken");
    uint64_t seconds = (clock_milliseconds() - json_count(request, "received")) / 1000;

    if ((json_is_string(token) || json_is_integer(token)) &&
        seconds > json_count(request, "reported") &&
        json_object_set_new((json_t *)request, "reported", json_integer((json_int_t)seconds)) == 0)
        send_message(
            mcp,
            json_pack("{ss ss s{sO sI ss}}", "jsonrpc", "2.0", "method", "notifications/progress",
                      "params", "progressToken", token, "progress", (json_int_t)seconds, "message",
                      request == mcp->current ? "running" : "waiting for an earlier call"));
}

/* A client gives up on a call of which it hears nothing. The progress is the seconds so far. */
CALLBACK(on_progress_due)
{
    struct mcp *mcp = context;

    if (mcp->current && !mcp->call.cancelled)
        report_progress(mcp, mcp->current);
    JSON_EACH (request, mcp->queue)
        report_progress(mcp, request);
    if (mcp->current || json_array_size(mcp->queue) > 0)
        timer_set(mcp->progress, PROGRESS_MILLISECONDS);
}

static int enqueue(struct mcp *mcp, json_t *request)
{
    if (json_array_size(mcp->queue) == QUEUE_MAX)
        return -EBUSY;
    TRY(json_object_set_new(request, "received", json_integer((json_int_t)clock_milliseconds())));
    if (!evtimer_pending(mcp->progress, NULL))
        timer_set(mcp->progress, PROGRESS_MILLISECONDS);
    return json_array_append(mcp->queue, request);
}

/* Only a tool's call has to wait for the one before it. */
static int on_message(void *context, json_t *message)
{
    const json_t *parameters = json_object_get(message, "params");
    const char *method = json_member(message, "method");
    json_t *id = json_object_get(message, "id"), *refusal;
    struct mcp *mcp = context;

    if (!method)
        send_message(mcp, json_incref(message));
    else if (text_is(method, "notifications/cancelled"))
        cancel(mcp, json_object_get(parameters, "requestId"));
    else if (!id)
        return 0;
    else if ((refusal = revision_refusal(message)))
        send_message(mcp, refusal);
    else if (text_is(method, "server/discover"))
        send_message(mcp, revision_answer(message, revision_discover()));
    else if (text_is(method, "initialize"))
        send_message(mcp, revision_answer(message, revision_initialize(parameters)));
    else if (text_is(method, "ping"))
        send_message(mcp, revision_answer(message, json_object()));
    else if (text_is(method, "tools/list"))
        send_message(mcp, revision_answer(message, json_pack("{so}", "tools", mcp_list_tools())));
    else if (!text_is(method, "tools/call"))
        send_message(mcp, rpc_failure(id, RPC_NO_SUCH_METHOD, "this server has only tools"));
    else if (enqueue(mcp, message) < 0)
        send_message(mcp, rpc_failure(id, RPC_INVALID_REQUEST, "too many calls are waiting"));
    return 0;
}

CALLBACK(on_input)
{
    struct mcp *mcp = context;
    char buffer[65536];
    ssize_t got = read(fd, buffer, sizeof(buffer));

    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (got <= 0)
        loop_event_free(&mcp->input);
    if (mcp_read(&mcp->reader, got > 0 ? buffer : "\n", got > 0 ? got : 1) < 0)
        stop(mcp, EXIT_REFUSED);
    /* A file is always readable, and all of it at once might be more calls than can wait. */
    if (mcp->input && json_array_size(mcp->queue) > 0 && lseek(fd, 0, SEEK_CUR) >= 0)
        event_del(mcp->input);
}

CALLBACK(on_signal)
{
    struct signalfd_siginfo info;

    if (read(fd, &info, sizeof(info)) == sizeof(info) && info.ssi_signo != SIGCHLD)
        stop(context, EXIT_SIGNAL + (int)info.ssi_signo);
}

static int call_tool(struct mcp *mcp, const json_t *parameters)
{
    mcp->call = (struct tool_call){.supervisor = mcp->box ? &mcp->box->supervisor : NULL,
                                   .arguments = json_object_get(parameters, "arguments")};
    if (mcp->box)
        return mcp_call_tool(json_member(parameters, "name") ?: "", &mcp->call);
    int result = open_box(mcp);
    SCOPED_FREE char *why = result < 0 ? strdup(error_message()) : NULL;
    if (result == 0)
        return fail(EPIPE, "the last sandbox failed, and its files are gone. A new one is ready; "
                           "this call was not made");
    close_box(mcp);
    return fail(EIO, "there is no sandbox: %s", why ?: "out of memory");
}

static void serve_call(struct mcp *mcp)
{
    json_auto_t *message = mcp->current = json_incref(json_array_get(mcp->queue, 0));
    json_t *id = json_object_get(message, "id");

    json_array_remove(mcp->queue, 0);
    int result = call_tool(mcp, json_object_get(message, "params"));
    json_auto_t *answer = TAKE(mcp->call.result);
    mcp->current = NULL;
    if (mcp->call.cancelled)
        return;
    if (result == -ENOSYS)
        return send_message(mcp, rpc_failure(id, RPC_INVALID_PARAMETERS, error_message()));
    if (result < 0)
        answer = json_pack("{s[{ss so}] sb}", "content", "type", "text", "text",
                           json_text(error_message()), "isError", true);
    send_message(mcp, revision_answer(message, TAKE(answer)));
}

static int serve(struct mcp *mcp)
{
    NEED((mcp->queue = json_array()) && (mcp->lines = json_array()));
    TRY(loop_open(true, &mcp->loop));
    NEED(mcp->progress = evtimer_new(mcp->loop, on_progress_due, mcp));
    TRY(signals_catch(mcp->loop, on_signal, mcp));
    TRY(loop_watch(mcp->loop, STDIN_FILENO, on_input, mcp, &mcp->input));
    TRY(policy_flatten(mcp->settings->policy, mcp->lines));
    TRY(open_box(mcp));
    while (!mcp->stopping && (mcp->input || json_array_size(mcp->queue) > 0)) {
        if (mcp->box && mcp->box->supervisor.ending)
            TRY(drop_faulty_box(mcp));
        if (json_array_size(mcp->queue) > 0) {
            serve_call(mcp);
            continue;
        }
        TRY(loop_event_arm(mcp->input));
        if (mcp->box)
            supervisor_step(&mcp->box->supervisor);
        else if (event_base_loop(mcp->loop, EVLOOP_ONCE) < 0)
            return fail_errno("cannot wait for a request");
    }
    return mcp->status;
}

int mcp_serve(const struct mcp_settings *settings)
{
    struct mcp mcp = {.settings = settings, .reader = {.deliver = on_message, .context = &mcp}};
    int status = serve(&mcp);

    if (status < 0)
        say("%s", error_message());
    int closed = close_box(&mcp);
    mcp_reader_close(&mcp.reader);
    loop_event_free(&mcp.input);
    loop_event_free(&mcp.progress);
    loop_close(&mcp.loop);
    json_decref(mcp.queue);
    json_decref(mcp.lines);
    TRY(closed);
    return status < 0 ? EXIT_REFUSED : status;
}
