/* A supervisor's dealings with the manager. */
#include <malloc.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/shortage.h"
#include "base/text.h"
#include "daemon/supervisor.h"
#include "ipc/peer.h"
#include "policy/flat.h"
#include "sandbox/update.h"

#define BACKLOG_EVENTS_MAX 2048
#define BACKLOG_MAX 4096
#define FINISH_MILLISECONDS 5000
#define HEAP_MAX (256UL << 20) /* an old policy's memory lasts as long as the sandbox */

static void flush(struct supervisor *supervisor)
{
    json_t *backlog = supervisor->backlog;
    int result = 0;

    while (supervisor->link >= 0 && json_array_size(backlog) > 0 && result == 0)
        if ((result = packet_send(supervisor->link, json_incref(json_array_get(backlog, 0)), NULL,
                                  0)) == 0)
            json_array_remove(backlog, 0);
    bool again = result == -EAGAIN || is_shortage(-result);
    if (supervisor->link < 0 || supervisor->link_full == again)
        return;
    supervisor->link_full = again;
    epoll_ctl(supervisor->poll, EPOLL_CTL_MOD, supervisor->link,
              &(struct epoll_event){.events = EPOLLIN | (supervisor->link_full ? EPOLLOUT : 0),
                                    .data.u32 = SOURCE_LINK});
}

static void queue(struct supervisor *supervisor, json_t *message, size_t limit)
{
    json_auto_t *owned = message;

    if (json_array_size(supervisor->backlog) >= limit ||
        json_array_append(supervisor->backlog, owned) < 0)
        supervisor->dropped++;
    flush(supervisor);
}

void link_tell(struct supervisor *supervisor, json_t *message)
{
    queue(supervisor, message, BACKLOG_MAX);
}

void link_finish(struct supervisor *supervisor, bool clean)
{
    struct pollfd room = {.fd = supervisor->link, .events = POLLOUT};

    link_tell_usage(supervisor);
    link_tell(supervisor, json_pack("{ss sb}", "op", "gone", "clean", clean));
    while (supervisor->link_full && poll(&room, 1, FINISH_MILLISECONDS) > 0)
        flush(supervisor);
}

void link_tell_usage(struct supervisor *supervisor)
{
    const struct sandbox *sandbox = &supervisor->sandbox;
    uint64_t lost = supervisor->dropped + sandbox->lost_events, bytes = sandbox->network.bytes_out;

    /* Stopping and destroying add these to the sandbox's own count. */
    if (sandbox->init.pid > 0)
        lost += binding_lost_events(&sandbox->binding) + sandbox->events.lost;
    if (sandbox->network.unread)
        lost += sandbox->network.lost_events;
    lost = MAX(lost, supervisor->told_lost);
    if ((lost == supervisor->told_lost && bytes == supervisor->told_bytes) ||
        json_array_size(supervisor->backlog) >= BACKLOG_MAX - 2)
        return;
    link_tell(supervisor, json_pack("{ss sI sI}", "op", "usage", "lost",
                                    (json_int_t)(lost - supervisor->told_lost), "bytes_out",
                                    (json_int_t)(bytes - supervisor->told_bytes)));
    supervisor->told_lost = lost;
    supervisor->told_bytes = bytes;
}

void link_deliver(void *context, const struct audit_event *event)
{
    static const char *const states[] = {"provisioning", "running", "executing",
                                         "completed",    "error",   "teardown"};
    struct supervisor *supervisor = context;
    const char *state = NULL;

    for (size_t i = 0; event->kind == EVENT_LIFECYCLE && i < COUNT(states); i++)
        if (text_is(event->target, states[i]) && !event->operation)
            state = supervisor->state = states[i];
    job_note(&supervisor->job, event);
    /* A flood must neither keep the manager busy nor push other sandboxes out of its log. */
    if (event->verdict != VERDICT_ALLOW && !allowance_take(&supervisor->denials)) {
        supervisor->dropped++;
        return;
    }
    queue(supervisor,
          json_pack("{ss so ss*}", "op", "event", "event",
                    event_to_json(event, supervisor->sandbox.id), "state", state),
          state ? BACKLOG_MAX : BACKLOG_EVENTS_MAX);
}

static json_t *introduction(json_t *description)
{
    return json_pack("{ss si sO}", "op", "describe", "version", LINK_VERSION, "sandbox",
                     description);
}

/* The manager is told first, so that the caller's next request finds the sandbox as it now is. */
static void answer_with_description(struct supervisor *supervisor, struct session *session,
                                    int result)
{
    json_t *description = result < 0 ? NULL : supervisor_describe(supervisor);

    if (description)
        link_tell(supervisor, introduction(description));
    else if (result >= 0)
        result = fail(ENOMEM, "cannot describe the sandbox: out of memory");
    session_answer(supervisor, session, result, description, -1);
}

/* A sandbox from a pool that all callers share goes to its owner's cgroups before any command. */
static int move_to_owner(struct supervisor *supervisor)
{
    struct caller_cgroups *owners = &supervisor->owners;

    TRY(caller_cgroups_open(&supervisor->arena, supervisor->bounds, supervisor->owner, owners));
    int result = cgroup_enter(&owners->helpers, 0);
    caller_cgroups_close(owners);
    return result ?: sandbox_move(&supervisor->sandbox, &owners->sandboxes);
}

static int claim(struct supervisor *supervisor, const json_t *request, struct session *session)
{
    uint64_t now = clock_milliseconds(), lifetime = json_count(request, "lifetime_ms");

    session->tethers = supervisor->claimed = true;
    supervisor->owner = json_count(request, "owner");
    supervisor->idle_timeout = json_count(request, "idle_timeout_ms");
    supervisor->deadline = now + lifetime;
    clock_gettime(CLOCK_REALTIME, &supervisor->started);
    struct itimerspec first = {.it_value =
                                   timespec_of(MIN(MIN(lifetime, supervisor->idle_timeout), 1000))};
    if (timerfd_settime(supervisor->timer, 0, &first, NULL) < 0)
        return fail_errno("cannot set the sandbox's deadline");
    if (json_flag(request, "moves"))
        TRY(move_to_owner(supervisor));
    TRY(sandbox_claim(&supervisor->sandbox, &(struct task_inputs){0}));
    supervisor->last_used = clock_milliseconds();
    return 0;
}

static int update(struct supervisor *supervisor, const json_t *request)
{
    const json_t *add = json_object_get(request, "add");
    struct mallinfo2 heap = mallinfo2();
    struct policy next = {.arena = &supervisor->arena};

    if (heap.uordblks + heap.hblkhd > HEAP_MAX)
        return fail(ENOSPC, "this sandbox has had too many updates; start a new one");
    if (!add) {
        TRY(supervisor_read_policy(supervisor, json_object_get(request, "lines"), &next));
        return sandbox_replace_policy(&supervisor->sandbox, &supervisor->request, &next);
    }
    json_auto_t *lines = json_array();
    TRY(policy_flatten(&supervisor->policy, lines));
    NEED(json_array_extend(lines, (json_t *)add) == 0);
    TRY(supervisor_read_policy(supervisor, lines, &next));
    return sandbox_replace_policy(&supervisor->sandbox, &supervisor->request, &next);
}

static void serve_request(struct supervisor *supervisor, struct parcel *request)
{
    const char *op = json_member(request->json, "op") ?: "";
    bool claims = text_is(op, "claim");
    struct session *session;
    int result = supervisor->ending || claims == supervisor->claimed
                     ? fail(EPIPE, "the sandbox is ending")
                     : session_add(supervisor, &request->fds[0], &session);

    if (result < 0) {
        packet_answer(request->fds[0], result, NULL, NULL, 0);
    } else if (claims) {
        result = claim(supervisor, request->json, session);
        SCOPED_FREE char *why = result < 0 ? strdup(error_message()) : NULL;

        if (result < 0) {
            supervisor_end(supervisor, "error", why);
            error_set(0, "%s", why ?: "out of memory");
        }
        answer_with_description(supervisor, session, result);
    } else if (text_is(op, "update")) {
        answer_with_description(supervisor, session, update(supervisor, request->json));
    } else {
        session_answer(supervisor, session, 0, NULL, -1);
    }
}

static void drop_link(struct supervisor *supervisor)
{
    epoll_ctl(supervisor->poll, EPOLL_CTL_DEL, supervisor->link, NULL);
    fd_close(&supervisor->link);
    supervisor->link_full = false;
    if (!supervisor->claimed)
        supervisor_end(supervisor, NULL, NULL);
}

/* Returns whether there was a request. */
static bool receive(struct supervisor *supervisor)
{
    SCOPED_PARCEL request = {0};
    int result = packet_receive(supervisor->link, PACKET_BYTES_MAX, &request);

    if (result == -EPIPE)
        drop_link(supervisor);
    else if (result == 0 && request.fd_count == 1)
        serve_request(supervisor, &request);
    else if (request.fd_count == 1)
        packet_answer(request.fds[0], result, NULL, NULL, 0);
    return result == 0;
}

void link_serve(struct supervisor *supervisor)
{
    flush(supervisor);
    receive(supervisor);
}

void link_accept(struct supervisor *supervisor)
{
    SCOPED_FD fd = accept4(supervisor->listener, NULL, NULL, SOCK_CLOEXEC);
    struct ucred peer;

    if (fd < 0 || peer_identify(fd, &peer) < 0 || peer.uid != geteuid())
        return;
    /* The last manager may have sent a claim before it ended. */
    while (supervisor->link >= 0 && receive(supervisor))
        continue;
    if (supervisor->link >= 0)
        drop_link(supervisor);
    if (supervisor->ending || supervisor_watch(supervisor, fd, SOURCE_LINK) < 0)
        return;
    json_auto_t *description = supervisor_describe(supervisor);
    supervisor->link = fd_take(&fd);
    json_array_insert_new(supervisor->backlog, 0, introduction(description));
    link_tell_usage(supervisor);
    flush(supervisor);
}
