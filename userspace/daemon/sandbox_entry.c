#include "daemon/sandbox_entry.h"

#include <signal.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "daemon/listeners.h"
#include "daemon/pool.h"
#include "daemon/state_folder.h"
#include "daemon/supervisor.h"
#include "daemon/watch.h"
#include "ipc/peer.h"

#define RECENT_MAX 128
#define MESSAGES_PER_TURN 32
#define MESSAGES_TO_CATCH_UP 320 /* more than a socket holds */
#define TEARDOWN_MILLISECONDS 120000

static void begin_leaving(struct member *member)
{
    if (member->phase == PHASE_LEAVING)
        return;
    enum phase was = member->phase;
    struct pool *pool = TAKE(member->pool);

    member->phase = PHASE_LEAVING;
    timer_set(member->deadline, TEARDOWN_MILLISECONDS);
    if (pool)
        pool_lose(pool, was);
    if (was == PHASE_ADOPTING)
        doors_consider(member->agent);
}

void member_retire(struct member *member)
{
    pidfd_send_signal(member->pidfd, SIGTERM, NULL, 0);
    begin_leaving(member);
}

static void fail_start(struct member *member, int result, bool lasting)
{
    if (member->phase == PHASE_STARTING)
        pool_note_failure(member->pool, result, lasting);
    begin_leaving(member);
}

static void on_event(struct member *member, const json_t *message)
{
    json_t *event = json_object_get(message, "event");
    const char *state = json_member(message, "state");

    if (!*member->id)
        snprintf(member->id, sizeof(member->id), "%s", json_member(event, "sandbox") ?: "");
    if (state)
        snprintf(member->state, sizeof(member->state), "%s", state);
    metrics_count_event(&member->agent->metrics, member->policy, event, state);
    if (json_array_size(member->recent) == RECENT_MAX)
        json_array_remove(member->recent, 0);
    json_array_append(member->recent, event);
    if (member->owned)
        watchers_deliver(member, event);
    json_auto_t *line = json_copy(event);
    json_object_set_new(line, "policy", json_string(member->policy));
    if (member->owned)
        json_object_set_new(line, "caller", json_integer(member->owner));
    audit_write(&member->agent->audit, line);
}

static void on_description(struct member *member, const json_t *message)
{
    json_t *description = json_object_get(message, "sandbox");

    if (json_count(message, "version") != LINK_VERSION || !json_is_object(description)) {
        say("the sandbox %s is of another release, and is removed", member->id);
        member_retire(member);
        return;
    }
    if (!member->description && member->phase != PHASE_ADOPTING)
        histogram_observe(&member->agent->metrics.claims, clock_microseconds() - member->since);
    json_decref(member->description);
    member->description = json_incref(description);
    if (member->phase != PHASE_ADOPTING)
        return;
    snprintf(member->policy, sizeof(member->policy), "%s",
             json_member(description, "policy") ?: "");
    snprintf(member->state, sizeof(member->state), "%s", json_member(description, "state") ?: "");
    member->owner = json_count(description, "owner");
    member->owned = true;
    member->phase = PHASE_CLAIMED;
    event_del(member->deadline);
    doors_consider(member->agent);
}

static void on_ready(struct member *member, bool poolable)
{
    if (member->phase != PHASE_STARTING)
        return;
    histogram_observe(&member->agent->metrics.starts, clock_microseconds() - member->since);
    member->phase = PHASE_WARM;
    timer_set(member->deadline, member->agent->settings.pool_idle);
    pool_note_ready(member->pool, poolable);
}

static void on_message(struct member *member, const json_t *message)
{
    struct metrics *metrics = &member->agent->metrics;
    const char *op = json_member(message, "op") ?: "";

    if (text_is(op, "describe")) {
        on_description(member, message);
    } else if (member->phase == PHASE_ADOPTING) {
        member_retire(member);
    } else if (text_is(op, "event")) {
        on_event(member, message);
    } else if (text_is(op, "ready")) {
        on_ready(member, json_flag(message, "poolable"));
    } else if (text_is(op, "failed")) {
        fail_start(member, packet_failure(message), json_flag(message, "lasting"));
    } else if (text_is(op, "usage")) {
        metrics_of(metrics, member->policy)->bytes_out += json_count(message, "bytes_out");
        metrics->lost_in_sandboxes += json_count(message, "lost");
    } else if (text_is(op, "leaving")) {
        begin_leaving(member);
    } else if (text_is(op, "gone")) {
        member->left_cleanly = json_flag(message, "clean");
    }
}

static void read_messages(struct member *member, int most)
{
    for (int i = 0; i < most && member->messages; i++) {
        SCOPED_PARCEL message = {0};
        int result = packet_receive(member->link, PACKET_BYTES_MAX, &message);

        if (result == -EAGAIN)
            return;
        if (result == 0) {
            on_message(member, message.json);
            continue;
        }
        if (result != -EPIPE)
            say("the sandbox %s is removed: %s", member->id, error_message());
        waker_free(&member->messages);
        /* One that ends before it is adopted was idle, and has nobody to tell. */
        member->left_cleanly |= member->phase == PHASE_ADOPTING;
        pidfd_send_signal(member->pidfd, SIGTERM, NULL, 0);
        fail_start(member, fail(EPIPE, "its supervisor ended unexpectedly"), false);
    }
}

CALLBACK(on_readable)
{
    read_messages(context, MESSAGES_PER_TURN);
}

static void member_free(struct member *member)
{
    TAILQ_REMOVE(&member->agent->members, member, siblings);
    member->agent->member_count--;
    waker_free(&member->messages);
    waker_free(&member->ended);
    waker_free(&member->deadline);
    fd_close(&member->link);
    fd_close(&member->pidfd);
    json_decref(member->description);
    json_decref(member->recent);
    free(member);
}

CALLBACK(on_ended)
{
    struct member *member = context;
    struct agent *agent = member->agent;

    read_messages(member, INT32_MAX);
    fail_start(member, fail(EPIPE, "its supervisor ended unexpectedly"), false);
    agent->metrics.unclean_ends += !member->left_cleanly;
    if (!member->left_cleanly || !member->since)
        agent_sweep(agent);
    watchers_end(member);
    member_free(member);
    pools_adjust(agent);
    agent_prune(agent);
}

CALLBACK(on_deadline)
{
    struct member *member = context;

    if (member->phase == PHASE_WARM) {
        pool_note_unused(member->pool);
        member_retire(member);
        return;
    }
    pidfd_send_signal(member->pidfd, SIGKILL, NULL, 0);
    fail_start(member, fail(ETIMEDOUT, "the sandbox was not ready within --start-timeout"), false);
}

/* Takes the descriptors. Without its link, an unclaimed supervisor ends. */
static int member_add(struct agent *agent, int link, int pidfd, struct member **out)
{
    SCOPED_FD own_link = link;
    SCOPED_FD own_pidfd = pidfd;
    struct member *member = malloc(sizeof(*member));

    NEED(member);
    *member = (struct member){.agent = agent,
                              .state = "provisioning",
                              .link = fd_take(&own_link),
                              .pidfd = fd_take(&own_pidfd),
                              .recent = json_array(),
                              .deadline = evtimer_new(agent->loop, on_deadline, member)};
    TAILQ_INSERT_TAIL(&agent->members, member, siblings);
    agent->member_count++;
    if (!member->deadline ||
        loop_watch(agent->loop, link, on_readable, member, &member->messages) ||
        loop_watch(agent->loop, pidfd, on_ended, member, &member->ended)) {
        member_free(member);
        return fail(ENOMEM, "cannot watch a supervisor");
    }
    timer_set(member->deadline, agent->settings.start_timeout);
    *out = member;
    return 0;
}

int member_start(struct agent *agent, struct pool *pool, const json_t *template, uid_t account)
{
    SCOPED(caller_cgroups_close) struct caller_cgroups cgroups = CALLER_CGROUPS_NONE;
    SCOPED_ARENA arena = {0};
    uint64_t now = clock_microseconds();
    struct member *member;
    int link = -1, pidfd = -1;

    TRY(caller_cgroups_open(&arena, &agent->bounds, account, &cgroups));
    pid_t pid = agent_fork_into(&cgroups.helpers, "bailey-super", -1, &link, &pidfd);
    if (pid == 0)
        _exit(supervisor_main(&(struct supervisor_start){
            &agent->settings, &agent->caller, &agent->bounds, &cgroups.sandboxes, template}));
    TRY(pid);
    TRY(member_add(agent, link, pidfd, &member));
    member->pool = pool;
    member->account = account;
    member->since = now;
    snprintf(member->policy, sizeof(member->policy), "%s", json_member(template, "name"));
    return 0;
}

static int adopt(struct agent *agent, int folder, const char *id)
{
    SCOPED_FD link = state_folder_connect(folder, id);
    struct member *member;
    struct ucred peer;

    TRY(link);
    if (peer_identify(link, &peer) < 0 || peer.uid != geteuid())
        return fail(ESRCH, "no supervisor listens there");
    int pidfd = pidfd_open(peer.pid, 0);
    if (pidfd < 0)
        return fail_errno("cannot watch its supervisor");
    TRY(member_add(agent, fd_take(&link), pidfd, &member));
    member->phase = PHASE_ADOPTING;
    member->account = agent->bounds.own_uid;
    snprintf(member->id, sizeof(member->id), "%.12s", id);
    return 0;
}

int members_adopt(struct agent *agent)
{
    const char *path = path_join(agent->arena, agent->settings.state, STATE_SUPERVISORS);

    NEED(path);
    SCOPED_DIR *dir = dir_open(AT_FDCWD, path);
    if (!dir)
        return fail_errno("cannot list %s", path);
    for (const struct dirent *entry; (entry = dir_next(dir));) {
        int result = adopt(agent, dirfd(dir), entry->d_name);

        if (result < 0 && result != -ESRCH)
            say("cannot adopt the sandbox %s: %s", entry->d_name, error_message());
    }
    return 0;
}

bool members_adopting(const struct agent *agent)
{
    LIST_EACH (member, &agent->members)
        if (member->phase == PHASE_ADOPTING)
            return true;
    return false;
}

bool member_is_visible(const struct member *member, uid_t uid)
{
    return member->owned && (member->owner == uid || agent_trusts(member->agent, uid));
}

void members_catch_up(struct agent *agent, uid_t uid)
{
    LIST_EACH (member, &agent->members)
        if (member_is_visible(member, uid))
            read_messages(member, MESSAGES_TO_CATCH_UP);
}

int member_find(struct agent *agent, uid_t uid, const char *prefix, struct member **out)
{
    size_t count = 0;

    if (!prefix || !*prefix)
        return fail(EINVAL, "the request names no sandbox");
    LIST_EACH (member, &agent->members) {
        if (!member_is_visible(member, uid) || !text_after(member->id, prefix))
            continue;
        read_messages(member, MESSAGES_TO_CATCH_UP);
        if (member->phase == PHASE_CLAIMED) {
            *out = member;
            count++;
        }
    }
    if (count == 0)
        return fail(ESRCH, "no sandbox %.64s of yours is running; bailey ps lists them", prefix);
    return count > 1 ? fail(EINVAL, "more than one sandbox starts with %s", prefix) : 0;
}

int member_hand(struct member *member, json_t *request, int channel)
{
    int result = packet_send(member->link, request, &channel, 1);

    return result < 0 ? fail_within(result, "the sandbox %s", member->id) : 0;
}
