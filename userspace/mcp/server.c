#include "mcp/server.h"

#include <grp.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/exit_codes.h"
#include "base/text.h"
#include "cli/outputs.h"
#include "cli/rule_status.h"
#include "cli/verbs.h"
#include "image/image.h"
#include "policy/flat.h"
#include "policy/merge.h"
#include "supervisor/supervise.h"

#define QUEUE_MAX 256
#define VERSIONS "2025-11-25 2025-06-18 2025-03-26 2024-11-05"
#define LATEST_VERSION "2025-11-25"

static int watch(const struct mcp *mcp, int fd)
{
    if (epoll_ctl(mcp->poll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}}) < 0)
        return fail_errno("cannot watch a descriptor");
    return 0;
}

static void deliver(void *context, const struct audit_event *event)
{
    struct mcp_box *box = context;

    journal_deliver(&box->journal, event);
    job_note(&box->job, event);
}

static int plan_box(const struct mcp *mcp, struct mcp_box *box)
{
    const struct caller *caller = mcp->caller;

    TRY(policy_unflatten(&box->policy, mcp->lines));
    TRY(policy_merge_baseline(&box->policy));
    TRY(machine_open(&box->arena, caller, &box->machine));
    TRY(sandboxes_sweep(&box->machine));
    box->request.state_folder = box->machine.state.path;
    box->request.outputs[OUTPUT_AUDIT] = mcp->options->outputs[OUTPUT_AUDIT];
    /* So that the caller's own Python is granted, as it would be by bailey run. */
    box->request.command = "python3";
    TRY(image_prepare(&box->policy, caller, &box->request.image));
    TRY(plan_compile(&box->policy, caller, &box->request, &box->plan));
    TRY(machine_probe(&box->arena, &box->machine));
    TRY(plan_for_host(&box->plan, &box->machine.host));
    TRY(plan_accept(&box->plan));
    return output_open(&box->plan, OUTPUT_AUDIT, O_APPEND, &box->journal.audit);
}

static int close_box(struct mcp *mcp)
{
    SCOPED_FREE struct mcp_box *box = TAKE(mcp->box);

    if (!box)
        return 0;
    int result = sandbox_destroy(&box->sandbox);
    epoll_ctl(mcp->poll, EPOLL_CTL_DEL, box->console.poll, NULL);
    console_close(&box->console);
    job_close(&box->job);
    machine_close(&box->machine);
    fd_close(&box->journal.audit);
    arena_free(&box->arena);
    return result;
}

static int keep_policy(struct mcp *mcp, const struct policy *policy)
{
    json_array_clear(mcp->lines);
    return policy_flatten(policy, mcp->lines);
}

/* The next sandbox must have what `bailey update` gave this one. */
static int drop_faulty_box(struct mcp *mcp)
{
    TRY(keep_policy(mcp, &mcp->box->policy));
    return close_box(mcp);
}

/* Whatever the result, close it afterwards. */
static int open_box(struct mcp *mcp)
{
    struct mcp_box *box = malloc(sizeof(*box));

    NEED(mcp->box = box);
    *box = (struct mcp_box){.policy.arena = &box->arena,
                            .journal = {.arena = &box->arena,
                                        .sandbox = box->sandbox.id,
                                        .audit = -1,
                                        .console = &box->console},
                            .console = CONSOLE_NONE,
                            .sink = {deliver, box},
                            .job = JOB_NONE};
    TRY(sandbox_init(&box->sandbox, &box->sink));
    TRY(plan_box(mcp, box));
    box->sandbox.report_allowed = box->journal.audit >= 0;
    TRY(sandbox_create(&box->sandbox, &box->plan, &box->machine));
    TRY(plan_accept(&box->plan));
    rule_statuses_warn(&box->plan);
    /* Without a gateway the network fails silently, and the model would not learn why. */
    if (!box->sandbox.network.started)
        TRY(sandbox_start_gateway(&box->sandbox));
    TRY(sandbox_claim(&box->sandbox, &(struct task_inputs){.input = mcp->options->input}));
    TRY(job_open(&box->job, &box->sandbox));
    TRY(console_open(&box->console, &box->sandbox, &box->request, "mcp"));
    return watch(mcp, box->console.poll);
}

static void stop(struct mcp *mcp, int status)
{
    mcp->stopping = true;
    mcp->status = status;
    if (mcp->box)
        job_signal(&mcp->box->job, SIGKILL);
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

static json_t *success(json_t *id, json_t *result)
{
    return json_pack("{ss sO so}", "jsonrpc", "2.0", "id", id, "result", result);
}

static void cancel(struct mcp *mcp, const json_t *id)
{
    if (json_equal(id, mcp->current) && mcp->box) {
        mcp->current = NULL;
        job_signal(&mcp->box->job, SIGKILL);
    }
    for (size_t i = json_array_size(mcp->queue); i-- > 0;)
        if (json_equal(id, json_object_get(json_array_get(mcp->queue, i), "id")))
            json_array_remove(mcp->queue, i);
}

static json_t *introduce(const json_t *parameters)
{
    const char *asked = json_member(parameters, "protocolVersion") ?: "";

    return json_pack("{ss s{s{}} s{ss ss} ss}", "protocolVersion",
                     text_has_word(VERSIONS, ' ', asked) ? asked : LATEST_VERSION, "capabilities",
                     "tools", "serverInfo", "name", "bailey", "version", BAILEY_VERSION,
                     "instructions",
                     "These tools work in one sandbox, and relative paths start in the same folder "
                     "for all of them. Files stay from call to call; processes and variables do "
                     "not. What its policy denies is listed in a "
                     "result's denials, and only the user can change the policy.");
}

/* Only a tool's call has to wait for the one before it. */
static int on_message(void *context, json_t *message)
{
    const json_t *parameters = json_object_get(message, "params");
    const char *method = json_member(message, "method");
    json_t *id = json_object_get(message, "id");
    struct mcp *mcp = context;

    if (!method)
        send_message(mcp, json_incref(message));
    else if (text_is(method, "notifications/cancelled"))
        cancel(mcp, json_object_get(parameters, "requestId"));
    else if (!id)
        return 0;
    else if (text_is(method, "initialize"))
        send_message(mcp, success(id, introduce(parameters)));
    else if (text_is(method, "ping"))
        send_message(mcp, success(id, json_object()));
    else if (text_is(method, "tools/list"))
        send_message(mcp, success(id, json_pack("{so}", "tools", mcp_list_tools())));
    else if (!text_is(method, "tools/call"))
        send_message(mcp, rpc_failure(id, RPC_NO_SUCH_METHOD, "this server has only tools"));
    else if (json_array_size(mcp->queue) == QUEUE_MAX || json_array_append(mcp->queue, message) < 0)
        send_message(mcp, rpc_failure(id, RPC_INVALID_REQUEST, "too many calls are waiting"));
    return 0;
}

static void read_input(struct mcp *mcp)
{
    char buffer[65536];
    ssize_t got = read(STDIN_FILENO, buffer, sizeof(buffer));

    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    mcp->input_ended = got <= 0;
    if (got <= 0)
        epoll_ctl(mcp->poll, EPOLL_CTL_DEL, STDIN_FILENO, NULL);
    if (mcp_read(&mcp->reader, got > 0 ? buffer : "\n", got > 0 ? got : 1) < 0)
        stop(mcp, EXIT_REFUSED);
}

void mcp_attend(struct mcp *mcp)
{
    struct signalfd_siginfo info;
    struct epoll_event event;

    if (epoll_wait(mcp->poll, &event, 1, 0) != 1)
        return;
    if (event.data.fd == STDIN_FILENO)
        read_input(mcp);
    else if (event.data.fd != mcp->signals)
        console_serve(&mcp->box->console);
    else if (read(mcp->signals, &info, sizeof(info)) == sizeof(info))
        stop(mcp, EXIT_SIGNAL + (int)info.ssi_signo);
}

static int call_tool(struct mcp *mcp, const json_t *parameters, json_t **out)
{
    if (mcp->box)
        return mcp_call_tool(mcp, json_member(parameters, "name") ?: "",
                             json_object_get(parameters, "arguments"), out);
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
    json_auto_t *message = json_incref(json_array_get(mcp->queue, 0));
    json_t *id = json_object_get(message, "id");
    json_auto_t *answer = NULL;

    json_array_remove(mcp->queue, 0);
    mcp->current = id;
    int result = call_tool(mcp, json_object_get(message, "params"), &answer);
    if (!TAKE(mcp->current))
        return;
    if (result == -ENOSYS) {
        send_message(mcp, rpc_failure(id, RPC_INVALID_PARAMETERS, error_message()));
        return;
    }
    if (result < 0)
        answer = json_pack("{s[{ss so}] sb}", "content", "type", "text", "text",
                           json_text(error_message()), "isError", true);
    send_message(mcp, success(id, TAKE(answer)));
}

static int wait_for_work(struct mcp *mcp)
{
    int ready = mcp->box ? sandbox_attend(&mcp->box->sandbox, mcp->poll)
                         : poll(&(struct pollfd){.fd = mcp->poll, .events = POLLIN}, 1, -1);

    if (ready > 0)
        mcp_attend(mcp);
    if (ready >= 0 || !mcp->box)
        return 0;
    say("%s", error_message());
    return drop_faulty_box(mcp);
}

static int serve(struct mcp *mcp)
{
    sigset_t stops;

    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGHUP);
    signal(SIGPIPE, SIG_IGN);
    NEED((mcp->queue = json_array()) && (mcp->lines = json_array()));
    mcp->poll = epoll_create1(EPOLL_CLOEXEC);
    mcp->signals = signalfd(-1, &stops, SFD_CLOEXEC | SFD_NONBLOCK);
    TRY(watch(mcp, mcp->signals));
    sigprocmask(SIG_BLOCK, &stops, NULL);
    mcp->input_is_file = watch(mcp, STDIN_FILENO) < 0;
    /* The file tools act with the sandbox's rights, which root's groups must not add to. */
    if (mcp->caller->privileged && setgroups(0, NULL) < 0)
        return fail_errno("cannot leave root's groups");
    TRY(options_read_files(mcp->options));
    TRY(keep_policy(mcp, &mcp->options->policy));
    TRY(open_box(mcp));
    while (!mcp->stopping && (!mcp->input_ended || json_array_size(mcp->queue) > 0)) {
        if (mcp->box && (mcp->box->sandbox.init.pid == 0 || mcp->box->sandbox.network.events < 0))
            TRY(drop_faulty_box(mcp));
        if (json_array_size(mcp->queue) > 0)
            serve_call(mcp);
        else if (mcp->input_is_file)
            read_input(mcp);
        else
            TRY(wait_for_work(mcp));
    }
    return mcp->status;
}

int verb_mcp(struct options *options, const struct caller *caller)
{
    struct mcp mcp = {.options = options,
                      .caller = caller,
                      .poll = -1,
                      .signals = -1,
                      .reader = {.deliver = on_message, .context = &mcp}};
    int status = serve(&mcp);

    if (status < 0)
        say("%s", error_message());
    int closed = close_box(&mcp);
    mcp_reader_close(&mcp.reader);
    json_decref(mcp.queue);
    json_decref(mcp.lines);
    fd_close(&mcp.poll);
    fd_close(&mcp.signals);
    TRY(closed);
    return status < 0 ? EXIT_REFUSED : status;
}
