#include "supervisor/session.h"

#include <linux/magic.h>
#include <signal.h>
#include <sys/vfs.h>

#include "base/shortage.h"
#include "ipc/protocol.h"
#include "supervisor/description.h"
#include "supervisor/detached.h"
#include "supervisor/files.h"
#include "supervisor/interpreter.h"
#include "supervisor/questions.h"
#include "supervisor/request_log.h"
#include "supervisor/settings.h"
#include "supervisor/snapshots.h"

#define SESSIONS_MAX 2048
#define REQUEST_BYTES_MAX (8 << 20)
#define LATER 1 /* a request that is not answered now */

struct session {
    TAILQ_ENTRY(session) siblings;
    struct supervisor *supervisor;
    int fd;
    loop_event *readable;
    json_t *asker; /* as the manager named it; or null */
    bool is_link;
    bool contexts_only;      /* it may ask the interpreter for anything but to run code */
    bool tethers;            /* the sandbox ends with it */
    bool removes;            /* it waits for the teardown */
    bool is_last;            /* the sandbox ends with its command */
    struct process *process; /* its command, which ends with it */
    struct process
        *awaited; /* one whose start or end is to be answered, or that it is attached to */
    bool awaits_start;
    struct attachment *attachment;
};

struct session_request {
    struct supervisor *supervisor;
    struct session *session;
    struct message *message;
    struct message answer;
};

static void session_close(struct session *session)
{
    struct supervisor *supervisor = session->supervisor;

    if (session->tethers)
        supervisor_end(supervisor, NULL, NULL);
    process_release(&session->process);
    attachment_free(&session->attachment);
    TAILQ_REMOVE(&supervisor->sessions, session, siblings);
    supervisor->session_count--;
    loop_event_free(&session->readable);
    fd_close(&session->fd);
    json_decref(session->asker);
    free(session);
}

/* The session may be gone afterwards. */
static void answer(struct session *session, int result, struct message *message)
{
    int sent =
        message_answer(session->fd, result, TAKE(message->json), message->fds, message->fd_count);

    if (is_shortage(-sent))
        say("sandbox %s: a caller gets no answer: %s", session->supervisor->sandbox.id,
            error_message());
    if (sent < 0)
        session_close(session);
}

static void answer_command(struct session *session)
{
    SCOPED_MESSAGE result = {0};

    /* The caller's quota is free by the time that it has the result. */
    if (session->is_last)
        supervisor_end(session->supervisor, NULL, NULL);
    int failure = process_result(session->process, &result.json);
    process_release(&session->process);
    answer(session, failure, &result);
}

static int describe_process(const struct process *process, struct message *message)
{
    NEED(message->json = process_describe(process, true));
    return 0;
}

void sessions_note(struct process *process)
{
    LIST_EACH (session, &process->supervisor->sessions) {
        SCOPED_MESSAGE described = {0};

        if (session->process == process && process->ended) {
            answer_command(session);
        } else if (session->awaited == process && !session->attachment &&
                   (process->ended || session->awaits_start)) {
            int failure =
                process->ended && session->awaits_start ? process_result(process, NULL) : 0;

            session->awaited = NULL;
            answer(session, failure ?: describe_process(process, &described), &described);
        }
    }
}

/* The host is told first, so that the caller's next request finds the sandbox as it now is. */
static int describe(struct session_request *request)
{
    const struct supervisor_host *host = &request->supervisor->host;

    if (host->on_change)
        host->on_change(host->context);
    NEED(request->answer.json = supervisor_describe(request->supervisor));
    return 0;
}

static int serve_attach(struct session_request *request)
{
    NEED(request->answer.json = json_pack("{si}", "protocol", SESSION_PROTOCOL));
    return 0;
}

static int serve_update(struct session_request *request)
{
    TRY(supervisor_update(request->supervisor, request->message->json));
    return describe(request);
}

static int serve_answer(struct session_request *request)
{
    return questions_answer(request->supervisor, request->message->json, &request->answer.json);
}

static int serve_watch(struct session_request *request)
{
    TRY(event_log_watch(&request->supervisor->log, json_flag(request->message->json, "recent_only"),
                        &request->session->fd));
    session_close(request->session);
    return LATER;
}

static int serve_turn(struct session_request *request)
{
    TRY(snapshots_request(request->supervisor, request->message->json, &request->session->fd));
    session_close(request->session);
    return LATER;
}

static int serve_keep(struct session_request *request)
{
    request->session->tethers = false;
    return LATER;
}

/* Any other kind of descriptor would be a way round the policy, or one that root acts on. */
static int check_pipes(const struct message *message)
{
    struct statfs status;
    size_t pipes = 0;

    for (size_t i = 0; i < message->fd_count; i++) {
        if (fstatfs(message->fds[i], &status) < 0)
            return fail_errno("cannot look at a command's streams");
        pipes += status.f_type == PIPEFS_MAGIC;
    }
    return pipes == 3 && message->fd_count == 3 ? 0 : fail(EBADMSG, "a command needs three pipes");
}

static int serve_exec(struct session_request *request)
{
    const struct message *message = request->message;
    struct session *session = request->session;

    TRY(check_pipes(message));
    session->is_last = json_flag(message->json, "last") && !session->contexts_only;
    TRY((session->contexts_only ? interpreter_manage : interpreter_or_process_start)(
        request->supervisor, json_object_get(message->json, "command"), message->fds,
        &session->process));
    return LATER;
}

static int serve_start(struct session_request *request)
{
    struct detached *detached;

    TRY(detached_start(request->supervisor, json_object_get(request->message->json, "command"),
                       &detached));
    detached->awaits_reader = json_flag(request->message->json, "await_reader");
    if (json_flag(request->message->json, "close_stdin") && !detached->process->has_terminal)
        detached_close_input(detached);
    request->session->awaited = detached->process;
    request->session->awaits_start = true;
    return LATER;
}

static void on_attachment_done(void *context, const struct detached *detached, uint64_t dropped)
{
    struct session *session = context;
    SCOPED_MESSAGE result = {0};
    int failure = detached->process->ended ? process_result(detached->process, &result.json) : 0;

    session->awaited = NULL;
    if (failure == 0 && !(result.json = json_pack("{so* sI}", "result", result.json, "dropped",
                                                  (json_int_t)dropped)))
        failure = fail(ENOMEM, "out of memory");
    answer(session, failure, &result);
}

static int serve_join(struct session_request *request)
{
    const struct message *message = request->message;
    struct session *session = request->session;
    struct detached *detached;

    TRY(check_pipes(message));
    TRY(detached_find(request->supervisor, json_count(message->json, "process"), &detached));
    TRY(detached_attach(detached,
                        (struct attachment_terms){
                            message->fds, json_flag(message->json, "recent_only"),
                            json_flag(message->json, "new_only"), on_attachment_done, session},
                        &session->attachment));
    session->awaited = detached->process;
    NEED(request->answer.json = json_pack("{sb}", "terminal", detached->process->has_terminal));
    return 0;
}

/* For the session's own command, or the one that it is attached to. */
static int serve_signal(struct session_request *request)
{
    const json_t *json = request->message->json, *terminal = json_object_get(json, "resize");
    const struct session *session = request->session;
    struct process *process = session->process ?: session->awaited;

    if (process && terminal)
        process_resize(process, terminal);
    if (process && json_count(json, "signal"))
        TRY(process_signal(process, (int)json_count(json, "signal")));
    if (session->attachment && json_flag(json, "last"))
        attachment_end_input(session->attachment, json_flag(json, "close_stdin"));
    return LATER;
}

static int serve_kill(struct session_request *request)
{
    int number = (int)json_count(request->message->json, "signal") ?: SIGKILL;
    struct process *process;

    TRY(process_find(request->supervisor, json_count(request->message->json, "process"), &process));
    TRY(supervisor_check_runs(request->supervisor) ?: process_signal(process, number));
    if (process->ended || number != SIGKILL)
        return describe_process(process, &request->answer);
    request->session->awaited = process;
    request->session->awaits_start = false;
    return LATER;
}

static int serve_processes(struct session_request *request)
{
    json_auto_t *list = json_array();

    LIST_EACH (process, &request->supervisor->processes)
        NEED(json_array_append_new(list, process_describe(process, false)) == 0);
    NEED(request->answer.json = json_pack("{sO}", "processes", list));
    return 0;
}

static int serve_files(struct session_request *request)
{
    int stream = files_open(request->supervisor);

    TRY(stream);
    request->answer.fds[request->answer.fd_count++] = stream;
    return 0;
}

static int serve_usage(struct session_request *request)
{
    return supervisor_measure(request->supervisor, &request->answer.json);
}

/* It leaves no session, since the caller may have a right to the ports alone. */
static int serve_connect(struct session_request *request)
{
    uint64_t port = json_count(request->message->json, "port");
    SCOPED_FD stream = -1;

    if (!port || port > UINT16_MAX)
        return fail(EINVAL, "a port is a number from 1 to 65535");
    TRY(supervisor_check_runs(request->supervisor));
    TRY(sandbox_open_streams(&request->supervisor->sandbox,
                             (struct frame){.type = FRAME_CONNECT, .value = (int32_t)port}, &stream,
                             1));
    message_answer(request->session->fd, 0, NULL, (int[]){stream, stream}, 2);
    session_close(request->session);
    return LATER;
}

static int serve_remove(struct session_request *request)
{
    request->session->removes = true;
    supervisor_end(request->supervisor, NULL, NULL);
    return LATER;
}

enum request_flag {
    ON_LINK = 1, /* the manager checks those, so a session must not be able to ask the same */
    LOGGED = 2,  /* of the others only a failure is, or what they begin */
};

static void dispatch(struct session *session, struct message *message, bool on_link)
{
    static const struct {
        const char *op;
        unsigned flags;
        int (*serve)(struct session_request *request);
    } requests[] = {
        {"attach", ON_LINK, serve_attach},
        {"update", ON_LINK | LOGGED, serve_update},
        {"watch", ON_LINK, serve_watch},
        {"keep", 0, serve_keep},
        {"exec", 0, serve_exec},
        {"signal", 0, serve_signal},
        {"start", 0, serve_start},
        {"join", 0, serve_join},
        {"kill", LOGGED, serve_kill},
        {"processes", 0, serve_processes},
        {"files", 0, serve_files},
        {"remove", LOGGED, serve_remove},
        {"answer", ON_LINK | LOGGED, serve_answer},
        {"pause", ON_LINK, serve_turn},
        {"resume", ON_LINK, serve_turn},
        {"snapshot", ON_LINK, serve_turn},
        {"usage", 0, serve_usage},
        {"connect", ON_LINK | LOGGED, serve_connect},
    };
    struct supervisor *supervisor = session->supervisor;
    struct session_request request = {supervisor, session, message, {0}};
    const char *op = json_member(message->json, "op") ?: "";
    bool is_busy = session->process || session->awaited, is_logged = false;
    json_auto_t *asker = supervisor->asker = json_incref(session->asker);
    int result = -ENOSYS;

    supervisor->last_used = clock_milliseconds();
    ARRAY_EACH (known, requests) {
        if (!!(known->flags & ON_LINK) == on_link && text_is(op, known->op) &&
            (!is_busy || known->serve == serve_signal)) {
            result = session->contexts_only && !on_link && known->serve != serve_exec
                         ? fail(EPERM, TOKEN_NOT_ENOUGH)
                         : known->serve(&request);
            is_logged = known->flags & LOGGED || result < 0;
        }
    }
    supervisor->asker = NULL;
    if (result == -ENOSYS)
        error_set(0, "the sandbox's supervisor does not take that request%s",
                  is_busy ? " before it has answered the last" : "");
    if (is_logged)
        request_log_message(supervisor, asker, message->json, result);
    if (result != LATER)
        answer(session, result, &request.answer);
    message_free(&request.answer);
}

CALLBACK(on_request)
{
    struct session *session = context;
    SCOPED_MESSAGE request = {0};
    int result =
        message_receive(fd, session->is_link ? MESSAGE_BYTES_MAX : REQUEST_BYTES_MAX, &request);

    if (result == -EPIPE || (result < 0 && result != -EAGAIN && session->is_link))
        session_close(session);
    else if (result == 0 && session->is_link)
        session_open(session->supervisor, &request, NULL);
    else if (result == 0)
        dispatch(session, &request, false);
    else if (result != -EAGAIN)
        answer(session, result, &(struct message){0});
}

static int session_add(struct supervisor *supervisor, int *fd, struct session **out)
{
    if (supervisor->ending)
        return fail(EPIPE, "the sandbox is ending");
    if (supervisor->session_count == SESSIONS_MAX)
        return fail(EBUSY, "the sandbox has %d calls open already", SESSIONS_MAX);
    SCOPED_FREE struct session *made = calloc(1, sizeof(*made));
    NEED(made);
    int result = loop_watch(supervisor->loop, *fd, on_request, made, &made->readable);
    if (result < 0) {
        loop_event_free(&made->readable);
        return result;
    }
    *out = TAKE(made);
    (*out)->supervisor = supervisor;
    (*out)->fd = fd_take(fd);
    TAILQ_INSERT_TAIL(&supervisor->sessions, *out, siblings);
    supervisor->session_count++;
    return 0;
}

void session_open(struct supervisor *supervisor, struct message *message,
                  int (*claim)(void *context, const json_t *request))
{
    struct session_request request = {.supervisor = supervisor};

    if (message->fd_count != 1)
        return;
    int result = session_add(supervisor, &message->fds[0], &request.session);
    if (result < 0) {
        message_answer(message->fds[0], result, NULL, NULL, 0);
        return;
    }
    request.session->asker = json_incref(json_object_get(message->json, "asker"));
    request.session->contexts_only = json_flag(message->json, "contexts_only");
    if (!claim)
        return dispatch(request.session, message, true);
    request.session->tethers = true;
    if ((result = claim(supervisor->host.context, message->json)) < 0)
        supervisor_end(supervisor, "error", error_message());
    result = result ?: describe(&request);
    request_log_message(supervisor, request.session->asker, message->json, result);
    answer(request.session, result, &request.answer);
}

void session_open_link(struct supervisor *supervisor, int link)
{
    SCOPED_FD own = link;
    struct session *session;
    int result = session_add(supervisor, &own, &session);

    if (result < 0) {
        message_answer(link, result, NULL, NULL, 0);
        return;
    }
    json_t *description = supervisor_describe(supervisor);
    session->is_link = true;
    answer(session, description ? 0 : fail(ENOMEM, "out of memory"),
           &(struct message){.json = description});
}

void sessions_close(struct supervisor *supervisor, int result)
{
    supervisor->ending = true;
    LIST_EACH (session, &supervisor->sessions) {
        if (session->removes)
            message_answer(session->fd, result, NULL, NULL, 0);
        session_close(session);
    }
}
