#include "daemon/sandbox_entry.h"

#include <signal.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "daemon/launcher.h"
#include "daemon/state_folder.h"
#include "ipc/peer.h"
#include "supervisor/control_socket.h"

#define RECENT_MAX 128
#define MESSAGES_PER_TURN 32
#define MESSAGES_TO_CATCH_UP 320 /* more than a socket holds */
#define TEARDOWN_MILLISECONDS 120000

static void begin_leaving(struct sandbox_entry *entry)
{
    if (entry->phase == PHASE_LEAVING)
        return;
    enum phase was = entry->phase;
    struct pool *pool = TAKE(entry->pool);

    entry->phase = PHASE_LEAVING;
    timer_set(entry->deadline, TEARDOWN_MILLISECONDS);
    if (pool)
        entry->manager->observer->left(pool, was);
    if (was == PHASE_ADOPTING)
        entry->manager->observer->adopted(entry->manager);
}

void entry_retire(struct sandbox_entry *entry)
{
    pidfd_send_signal(entry->pidfd, SIGTERM, NULL, 0);
    begin_leaving(entry);
}

static void fail_start(struct sandbox_entry *entry, int result, bool lasting)
{
    if (entry->phase == PHASE_STARTING)
        entry->manager->observer->failed(entry->pool, result, lasting);
    begin_leaving(entry);
}

/* Takes over `line`. It is about the owner, unless it names another caller. */
static void log_line(const struct sandbox_entry *entry, json_t *line)
{
    json_auto_t *own = line;

    json_object_set_new(line, "policy", json_string(entry->policy));
    json_object_set(line, "policy_hash", json_object_get(entry->description, "policy_hash"));
    if (entry->owned && !json_object_get(line, "caller")) {
        json_object_set_new(line, "caller", json_integer(entry->owner));
        json_object_set(line, "caller_name", json_object_get(entry->description, "owner_name"));
    }
    audit_write(&entry->manager->audit, own);
}

static void on_event(struct sandbox_entry *entry, const json_t *message)
{
    json_t *event = json_object_get(message, "event");
    const char *state = json_member(message, "state");
    /* That is no new command. */
    bool resumes = text_is(entry->state, "paused") && text_is(state ?: "", "executing");

    if (!*entry->id)
        snprintf(entry->id, sizeof(entry->id), "%s", json_member(event, "sandbox") ?: "");
    if (state)
        snprintf(entry->state, sizeof(entry->state), "%s", state);
    metrics_count_event(&entry->manager->metrics, entry->policy, event, resumes ? NULL : state);
    if (json_array_size(entry->recent) == RECENT_MAX)
        json_array_remove(entry->recent, 0);
    json_array_append(entry->recent, event);
    if (entry->owned)
        entry->manager->observer->event(entry, event);
    log_line(entry, json_copy(event));
}

static void on_usage(struct sandbox_entry *entry, const json_t *message)
{
    struct metrics *metrics = &entry->manager->metrics;
    struct policy_counts *counts = metrics_of(metrics, entry->policy);

    counts->bytes_out += json_count(message, "bytes_out");
    counts->cpu_microseconds += json_count(message, "cpu_microseconds");
    counts->oom_kills += json_count(message, "oom_kills");
    metrics->lost_in_sandboxes += json_count(message, "lost");
    entry->memory = json_count(message, "memory");
}

static void on_description(struct sandbox_entry *entry, const json_t *message)
{
    json_t *description = json_object_get(message, "sandbox");

    if (json_count(message, "version") != LINK_VERSION || !json_is_object(description)) {
        say("the sandbox %s is of another release, and is removed", entry->id);
        entry_retire(entry);
        return;
    }
    if (!entry->description && entry->phase != PHASE_ADOPTING)
        histogram_observe(&entry->manager->metrics.claims, clock_microseconds() - entry->since);
    json_decref(entry->description);
    entry->description = json_incref(description);
    if (entry->phase != PHASE_ADOPTING)
        return;
    snprintf(entry->policy, sizeof(entry->policy), "%s", json_member(description, "policy") ?: "");
    snprintf(entry->state, sizeof(entry->state), "%s", json_member(description, "state") ?: "");
    entry->owner = json_count(description, "owner");
    entry->owned = true;
    entry->phase = PHASE_CLAIMED;
    event_del(entry->deadline);
    entry->manager->observer->adopted(entry->manager);
}

static void on_ready(struct sandbox_entry *entry, bool poolable)
{
    if (entry->phase != PHASE_STARTING)
        return;
    uint64_t taken = clock_microseconds() - entry->since;
    histogram_observe(&entry->manager->metrics.starts, taken);
    entry->phase = PHASE_WARM;
    timer_set(entry->deadline, entry->manager->settings.pool_idle);
    entry->manager->observer->ready(entry->pool, poolable, taken / 1000);
}

static void on_message(struct sandbox_entry *entry, const json_t *message)
{
    struct metrics *metrics = &entry->manager->metrics;
    const char *op = json_member(message, "op") ?: "";

    if (text_is(op, "describe")) {
        on_description(entry, message);
    } else if (entry->phase == PHASE_ADOPTING) {
        entry_retire(entry);
    } else if (text_is(op, "event")) {
        on_event(entry, message);
    } else if (text_is(op, "ready")) {
        on_ready(entry, json_flag(message, "poolable"));
    } else if (text_is(op, "failed")) {
        fail_start(entry, message_failure(message), json_flag(message, "lasting"));
    } else if (text_is(op, "usage")) {
        on_usage(entry, message);
    } else if (text_is(op, "request")) {
        json_t *line = json_object_get(message, "line");

        metrics_count_outcome(metrics, entry->policy, json_member(line, "outcome"));
        log_line(entry, json_incref(line));
    } else if (text_is(op, "leaving")) {
        begin_leaving(entry);
    } else if (text_is(op, "gone")) {
        entry->left_cleanly = json_flag(message, "clean");
    }
}

static void read_messages(struct sandbox_entry *entry, int most)
{
    for (int i = 0; i < most && entry->messages; i++) {
        SCOPED_MESSAGE message = {0};
        int result = message_receive(entry->link, MESSAGE_BYTES_MAX, &message);

        if (result == -EAGAIN)
            return;
        if (result == 0) {
            on_message(entry, message.json);
            continue;
        }
        if (result != -EPIPE)
            say("the sandbox %s is removed: %s", entry->id, error_message());
        loop_event_free(&entry->messages);
        /* A supervisor that ends before it is adopted was idle, so no caller is waiting for it. */
        entry->left_cleanly |= entry->phase == PHASE_ADOPTING;
        pidfd_send_signal(entry->pidfd, SIGTERM, NULL, 0);
        fail_start(entry, fail(EPIPE, "its supervisor ended unexpectedly"), false);
    }
}

CALLBACK(on_readable)
{
    read_messages(context, MESSAGES_PER_TURN);
}

static void entry_free(struct sandbox_entry *entry)
{
    TAILQ_REMOVE(&entry->manager->entries, entry, siblings);
    entry->manager->entry_count--;
    loop_event_free(&entry->messages);
    loop_event_free(&entry->ended);
    loop_event_free(&entry->deadline);
    fd_close(&entry->link);
    fd_close(&entry->pidfd);
    json_decref(entry->description);
    json_decref(entry->recent);
    free(entry);
}

CALLBACK(on_ended)
{
    struct sandbox_entry *entry = context;
    struct manager *manager = entry->manager;

    read_messages(entry, INT32_MAX);
    fail_start(entry, fail(EPIPE, "its supervisor ended unexpectedly"), false);
    manager->metrics.unclean_ends += !entry->left_cleanly;
    manager->observer->ended(entry);
    entry_free(entry);
}

CALLBACK(on_deadline)
{
    struct sandbox_entry *entry = context;

    if (entry->phase == PHASE_WARM) {
        entry->manager->observer->unused(entry->pool);
        entry_retire(entry);
        return;
    }
    pidfd_send_signal(entry->pidfd, SIGKILL, NULL, 0);
    fail_start(entry, fail(ETIMEDOUT, "the sandbox was not ready within --start-timeout"), false);
}

/* Takes the descriptors. Without its link, an unclaimed supervisor ends. */
static int entry_add(struct manager *manager, int link, int pidfd, struct sandbox_entry **out)
{
    SCOPED_FD own_link = link;
    SCOPED_FD own_pidfd = pidfd;
    struct sandbox_entry *entry = malloc(sizeof(*entry));

    NEED(entry);
    *entry = (struct sandbox_entry){.manager = manager,
                                    .state = "provisioning",
                                    .link = fd_take(&own_link),
                                    .pidfd = fd_take(&own_pidfd),
                                    .recent = json_array(),
                                    .deadline = evtimer_new(manager->loop, on_deadline, entry)};
    TAILQ_INSERT_TAIL(&manager->entries, entry, siblings);
    manager->entry_count++;
    if (!entry->deadline || loop_watch(manager->loop, link, on_readable, entry, &entry->messages) ||
        loop_watch(manager->loop, pidfd, on_ended, entry, &entry->ended)) {
        entry_free(entry);
        return fail(ENOMEM, "cannot watch a supervisor");
    }
    timer_set(entry->deadline, manager->settings.start_timeout);
    *out = entry;
    return 0;
}

int entry_start(struct manager *manager, struct pool *pool, const json_t *template, uid_t account)
{
    uint64_t now = clock_microseconds();
    struct sandbox_entry *entry;
    struct helper child;

    TRY(launch_supervisor(manager, template, account, &child));
    TRY(entry_add(manager, child.socket, child.process, &entry));
    entry->pool = pool;
    entry->account = account;
    entry->since = now;
    snprintf(entry->policy, sizeof(entry->policy), "%s", json_member(template, "name"));
    return 0;
}

static int adopt(struct manager *manager, int folder, const char *id)
{
    SCOPED_FD link = control_socket_connect(folder, id);
    struct sandbox_entry *entry;
    struct ucred peer;

    if (link == -ESRCH)
        unlinkat(folder, id, 0);
    TRY(link);
    if (peer_identify(link, &peer) < 0 || peer.uid != geteuid())
        return fail(ESRCH, "no supervisor listens there");
    int pidfd = pidfd_open(peer.pid, 0);
    if (pidfd < 0)
        return fail_errno("cannot watch its supervisor");
    TRY(entry_add(manager, fd_take(&link), pidfd, &entry));
    entry->phase = PHASE_ADOPTING;
    entry->account = manager->bounds.own_uid;
    snprintf(entry->id, sizeof(entry->id), "%.12s", id);
    return 0;
}

int entries_adopt(struct manager *manager)
{
    const char *path = path_join(manager->arena, manager->settings.state, STATE_SUPERVISORS);

    NEED(path);
    SCOPED_DIR *dir = dir_open(AT_FDCWD, path);
    if (!dir)
        return fail_errno("cannot list %s", path);
    for (const struct dirent *file; (file = dir_next(dir));) {
        int result = adopt(manager, dirfd(dir), file->d_name);

        if (result < 0 && result != -ESRCH)
            say("cannot adopt the sandbox %s: %s", file->d_name, error_message());
    }
    return 0;
}

bool entries_adopting(const struct manager *manager)
{
    LIST_EACH (entry, &manager->entries)
        if (entry->phase == PHASE_ADOPTING)
            return true;
    return false;
}

bool entry_is_visible(const struct sandbox_entry *entry, const struct principal *principal)
{
    return entry->owned && (entry->owner == principal->name || principal->trusted) &&
           (principal->scope == SCOPE_ALL || text_is(entry->id, principal->sandbox));
}

void entries_catch_up(struct manager *manager, const struct principal *principal)
{
    LIST_EACH (entry, &manager->entries)
        if (entry_is_visible(entry, principal))
            read_messages(entry, MESSAGES_TO_CATCH_UP);
}

int entry_find(struct manager *manager, const struct principal *principal, const char *prefix,
               struct sandbox_entry **out)
{
    size_t count = 0;

    if (!prefix || !*prefix)
        return fail(EINVAL, "the request names no sandbox");
    LIST_EACH (entry, &manager->entries) {
        if (!entry_is_visible(entry, principal) || !text_after(entry->id, prefix))
            continue;
        read_messages(entry, MESSAGES_TO_CATCH_UP);
        if (entry->phase == PHASE_CLAIMED) {
            *out = entry;
            count++;
        }
    }
    if (count == 0)
        return fail(ESRCH, "no sandbox %.64s of yours is running; bailey ps lists them", prefix);
    return count > 1 ? fail(EINVAL, "more than one sandbox starts with %s", prefix) : 0;
}

int entry_check_is_current(const struct sandbox_entry *entry)
{
    return entry->description && !json_count(entry->description, "protocol")
               ? fail(ENOTSUP, SESSION_TOO_OLD)
               : 0;
}

int entry_hand(struct sandbox_entry *entry, const struct principal *asker, json_t *request,
               int channel)
{
    if (json_object_set_new(request, "asker", principal_to_json(asker)) < 0)
        json_decref(TAKE(request));

    int result = message_send(entry->link, request, &channel, 1);

    return result < 0 ? fail_within(result, "the sandbox %s", entry->id) : 0;
}
