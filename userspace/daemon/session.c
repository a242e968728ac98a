/* What a supervisor does for a caller whom the manager has let in. daemon/requests.h lists it. */
#include <linux/magic.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "base/shortage.h"
#include "base/text.h"
#include "daemon/supervisor.h"

#define REQUEST_BYTES_MAX (4 << 20)
#define LATER 1 /* a request that is not answered now */

struct session_request {
    struct supervisor *supervisor;
    struct session *session;
    struct parcel request;
    const char *path;
    json_t *answer;
    int file; /* goes with the answer */
};

int session_add(struct supervisor *supervisor, int *fd, struct session **out)
{
    ARRAY_EACH (session, supervisor->sessions) {
        if (session->fd >= 0)
            continue;
        TRY(supervisor_watch(supervisor, *fd, session - supervisor->sessions));
        *session = (struct session){.fd = fd_take(fd), .draft = DRAFT_NONE};
        *out = session;
        return 0;
    }
    return fail(EBUSY, "the sandbox has %d calls open already", SESSIONS_MAX);
}

static void session_close(struct supervisor *supervisor, struct session *session)
{
    epoll_ctl(supervisor->poll, EPOLL_CTL_DEL, session->fd, NULL);
    fd_close(&session->fd);
    draft_close(&session->draft);
    if (supervisor->commander == session) {
        supervisor->commander = NULL;
        job_signal(&supervisor->job, SIGKILL);
    }
    if (session->tethers)
        supervisor_end(supervisor, NULL, NULL);
}

void session_answer(struct supervisor *supervisor, struct session *session, int result,
                    json_t *json, int fd)
{
    int sent = packet_answer(session->fd, result, json, &fd, fd >= 0);

    if (is_shortage(-sent))
        say("sandbox %s: a caller gets no answer: %s", supervisor->sandbox.id, error_message());
    if (sent < 0)
        session_close(supervisor, session);
}

static int serve_keep(struct session_request *exchange)
{
    exchange->session->tethers = false;
    return LATER;
}

/* Root would relay any other kind of descriptor, and so read or write it for the caller. */
static int serve_exec(struct session_request *exchange)
{
    struct supervisor *supervisor = exchange->supervisor;
    struct statfs status;
    size_t pipes = 0;

    if (supervisor->command.json)
        return fail(EBUSY, "the sandbox is running another command");
    for (size_t i = 0; i < exchange->request.fd_count; i++) {
        if (fstatfs(exchange->request.fds[i], &status) < 0)
            return fail_errno("cannot look at a command's streams");
        pipes += status.f_type == PIPEFS_MAGIC;
    }
    if (pipes != 3 || exchange->request.fd_count != 3)
        return fail(EBADMSG, "a command needs three pipes");
    supervisor->commander = exchange->session;
    supervisor->command = exchange->request;
    exchange->request = (struct parcel){0};
    return LATER;
}

static int serve_signal(struct session_request *exchange)
{
    if (exchange->supervisor->commander == exchange->session)
        TRY(job_signal(&exchange->supervisor->job,
                       (int)json_count(exchange->request.json, "signal")));
    return LATER;
}

static int serve_put(struct session_request *exchange)
{
    struct sandbox *sandbox = &exchange->supervisor->sandbox;
    struct draft *draft = &exchange->session->draft;

    TRY(draft_commit(sandbox, draft));
    if (!*exchange->path)
        return 0;
    if (json_flag(exchange->request.json, "folder"))
        return workspace_make_folder(sandbox, exchange->path);
    TRY(workspace_draft(sandbox, exchange->path, json_count(exchange->request.json, "mode"),
                        draft));
    exchange->file = fcntl(draft->fd, F_DUPFD_CLOEXEC, 0);
    return exchange->file < 0 ? fail_errno("cannot pass on a file") : 0;
}

static int serve_list(struct session_request *exchange)
{
    json_t *entries = NULL;
    int result = workspace_list(&exchange->supervisor->sandbox, exchange->path, &entries);

    if (result < 0 && !json_flag(exchange->request.json, "lenient"))
        return result;
    if (result < 0)
        entries =
            json_pack("[{ss so}]", "path", exchange->path, "skipped", json_text(error_message()));
    NEED(exchange->answer = json_pack("{so}", "entries", entries));
    return 0;
}

static int serve_get(struct session_request *exchange)
{
    exchange->file = workspace_open(&exchange->supervisor->sandbox, exchange->path);
    if (exchange->file < 0)
        NEED(exchange->answer = json_pack("{so}", "skipped", json_text(error_message())));
    return 0;
}

static int serve_remove(struct session_request *exchange)
{
    exchange->session->removes = true;
    supervisor_end(exchange->supervisor, NULL, NULL);
    return LATER;
}

static int dispatch(struct session_request *exchange)
{
    static const struct {
        const char *op;
        int (*serve)(struct session_request *exchange);
    } requests[] = {
        {"keep", serve_keep}, {"exec", serve_exec}, {"signal", serve_signal}, {"put", serve_put},
        {"list", serve_list}, {"get", serve_get},   {"remove", serve_remove},
    };
    const char *op = json_member(exchange->request.json, "op") ?: "";

    exchange->path = json_member(exchange->request.json, "path") ?: "";
    exchange->supervisor->last_used = clock_milliseconds();
    ARRAY_EACH (known, requests)
        if (text_is(op, known->op))
            return known->serve(exchange);
    return fail(ENOSYS, "the sandbox's supervisor does not know that request");
}

void session_serve(struct supervisor *supervisor, struct session *session)
{
    struct session_request exchange = {.supervisor = supervisor, .session = session, .file = -1};
    int result = packet_receive(session->fd, REQUEST_BYTES_MAX, &exchange.request);

    if (result == -EPIPE)
        session_close(supervisor, session);
    else if (result != -EAGAIN && (result < 0 || (result = dispatch(&exchange)) != LATER))
        session_answer(supervisor, session, result, exchange.answer, exchange.file);
    parcel_free(&exchange.request);
    fd_close(&exchange.file);
}
