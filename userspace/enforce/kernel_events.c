#include "enforce/kernel_events.h"

#include <bpf/libbpf.h>

#include "base/path.h"
#include "base/text.h"
#include "events.h"
#include "netrules/address.h"
#include "policy/compile/explain.h"

#define DENIAL_MILLISECONDS (1000UL / ALLOWED_PER_SECOND)
#define NANOSECONDS 1000000000LL

static const struct {
    const char *name;
    enum event_kind kind;
    const char *flag; /* that grants it; null if nothing does */
} operations[BLY_OP_COUNT] = {
    [BLY_OP_READ] = {"read", EVENT_FILE, "--read"},
    [BLY_OP_WRITE] = {"write", EVENT_FILE, "--write"},
    [BLY_OP_CREATE] = {"create", EVENT_FILE, "--write"},
    [BLY_OP_TRUNCATE] = {"truncate", EVENT_FILE, "--write"},
    [BLY_OP_REMOVE] = {"remove", EVENT_FILE, "--write"},
    [BLY_OP_RENAME] = {"rename", EVENT_FILE, "--write"},
    [BLY_OP_LINK] = {"link", EVENT_FILE, "--write"},
    [BLY_OP_CHMOD] = {"chmod", EVENT_FILE, "--write"},
    [BLY_OP_CHOWN] = {"chown", EVENT_FILE, "--write"},
    [BLY_OP_ATTRIBUTES] = {"attributes", EVENT_FILE, "--write"},
    [BLY_OP_SOCKET] = {"socket", EVENT_FILE, "--write"},
    [BLY_OP_EXEC] = {"exec", EVENT_EXEC, "--exec"},
    [BLY_OP_LOAD] = {"load", EVENT_EXEC, "--exec"},
    [BLY_OP_MOUNT] = {"mount", EVENT_FILE, NULL},
    [BLY_OP_BPF] = {"bpf", EVENT_EXEC, NULL},
    [BLY_OP_TRACE] = {"trace", EVENT_EXEC, NULL},
    [BLY_OP_SIGNAL] = {"signal", EVENT_EXEC, NULL},
    [BLY_OP_CONNECT] = {"connect", EVENT_CONNECT, "--allow"},
    [BLY_OP_SEND] = {"send", EVENT_CONNECT, "--allow"},
    [BLY_OP_PACKET] = {"packet", EVENT_CONNECT, "--allow"},
    [BLY_OP_RAW_SOCKET] = {"raw-socket", EVENT_CONNECT, NULL},
};

static struct timespec wall_time(uint64_t monotonic)
{
    struct timespec wall, now;

    clock_gettime(CLOCK_REALTIME, &wall);
    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t time =
        (wall.tv_sec - now.tv_sec) * NANOSECONDS + wall.tv_nsec - now.tv_nsec + (int64_t)monotonic;
    return (struct timespec){time / NANOSECONDS, time % NANOSECONDS};
}

/* The names come last name first. A path that does not reach the root starts with "...". */
static const char *join_names(struct arena *arena, const struct bly_event *record, size_t size)
{
    const char *names = (const char *)(record + 1), *end = names + size;
    char *path = arena_alloc(arena, size + sizeof("..."), 1);

    if (!path || size == 0)
        return path ? "/" : NULL;
    char *start = path + size + 3;
    for (size_t length;
         names < end && (length = strnlen(names, end - names)) < (size_t)(end - names);
         names += length + 1) {
        start = memcpy(start - length, names, length);
        *--start = '/';
    }
    if (record->verdict.rule == BLY_RULE_MEMORY_FILE)
        return *start ? start + 1 : start;
    return record->rooted ? start : memset(start - 3, '.', 3);
}

static const char *describe_target(struct arena *arena, const struct bly_event *record, size_t size)
{
    char text[DESTINATION_TEXT_SIZE];

    if (!operations[record->operation].flag)
        return record->operation == BLY_OP_RAW_SOCKET ? "the network" : "the host";
    if (operations[record->operation].kind != EVENT_CONNECT)
        return join_names(arena, record, size - sizeof(*record));
    destination_format(&record->to, text);
    return arena_strdup(arena, text);
}

/* For these, a grant of the file alone will not do. */
static bool changes_folder(unsigned operation)
{
    return operation == BLY_OP_CREATE || operation == BLY_OP_REMOVE || operation == BLY_OP_RENAME ||
           operation == BLY_OP_LINK;
}

static bool deliver(const struct kernel_events *events, const struct bly_event *record, size_t size)
{
    SCOPED_ARENA arena = {0};
    struct audit_event event = {
        .time = wall_time(record->time),
        .kind = operations[record->operation].kind,
        .verdict = record->verdict.allowed ? VERDICT_ALLOW : VERDICT_DENY,
        .operation = operations[record->operation].name,
        .target = describe_target(&arena, record, size),
        .rule = explain_rule(events->policy, record->verdict.rule),
        .pid = (pid_t)record->pid,
        .cgroup = record->task_cgroup,
    };

    if (!event.target)
        return false;
    if (record->excused)
        event.verdict = VERDICT_WOULD_DENY;
    if (record->pid)
        event.program = arena_strndup(&arena, record->program, sizeof(record->program));
    const char *grant = changes_folder(record->operation) && *event.target == '/'
                            ? path_parent(&arena, event.target)
                            : event.target;
    if (!record->verdict.allowed && grant)
        event.remedy = explain_remedy(&arena, events->policy, record->verdict.rule,
                                      operations[record->operation].flag, grant);
    event_emit(events->sink, &event);
    return true;
}

/* Each denial is paid for with time. The debt is bounded, so a rest never outlasts one batch. */
static void charge_denial(struct kernel_events *events)
{
    uint64_t now = clock_milliseconds();

    events->paid_at = MIN(MAX(events->paid_at, now) + DENIAL_MILLISECONDS,
                          now + (ALLOWED_AT_ONCE + KERNEL_EVENTS_BATCH) * DENIAL_MILLISECONDS);
}

void kernel_events_take(struct kernel_events *events, const void *data, size_t size)
{
    const struct bly_event *record = data;

    if (size < sizeof(*record))
        return;
    if (record->operation >= BLY_OP_COUNT || !deliver(events, record, size))
        events->lost++;
    if (!record->verdict.allowed && !record->excused)
        charge_denial(events);
}

/* The guest chooses every byte, so it can speak only of what its programs may report. */
void kernel_events_take_from_guest(struct kernel_events *events, struct blob bytes,
                                   uint32_t binding_flags)
{
    struct {
        struct bly_event head;
        char names[BLY_NAMES_BYTES + BLY_NAME_MAX + 1];
    } record;
    struct bly_event *head = &record.head;

    if (bytes.size < sizeof(*head) || bytes.size > sizeof(record)) {
        events->lost++;
        return;
    }
    memcpy(&record, bytes.data, bytes.size);
    /* Git touches the objects that it borrows. On the host a mount refuses that in silence. */
    if (head->operation == BLY_OP_ATTRIBUTES &&
        text_is(explain_rule(events->policy, head->verdict.rule), "baseline:git"))
        return;
    head->time = clock_microseconds() * 1000;
    head->task_cgroup = 0;
    head->pid &= INT32_MAX;
    if (head->operation >= BLY_OP_CONNECT ||
        (!operations[head->operation].flag && head->verdict.rule != BLY_RULE_CONFINED) ||
        (head->verdict.allowed &&
         (head->operation != BLY_OP_EXEC || !(binding_flags & BLY_BIND_REPORT_ALLOWED) ||
          !allowance_take(&events->allowed))) ||
        (head->excused && !(binding_flags & BLY_BIND_AUDITS)))
        events->lost++;
    else if (head->verdict.allowed || head->excused || kernel_events_admit(events))
        events->lost += !deliver(events, head, bytes.size);
}

bool kernel_events_admit(struct kernel_events *events)
{
    bool rests = kernel_events_rest(events) >= 0;

    events->lost += rests;
    if (!rests)
        charge_denial(events);
    return !rests;
}

static int on_record(void *context, void *data, size_t size)
{
    struct kernel_events *events = context;
    const struct bly_event *record = data;

    /* A supervisor that was killed may have left its own records in this slot. */
    if (size >= sizeof(*record) && record->cgroup == events->cgroup)
        kernel_events_take(events, record, size);
    return ++events->batch == KERNEL_EVENTS_BATCH ? -EAGAIN : 0;
}

int kernel_events_open(struct kernel_events *events, const struct binding *binding,
                       const struct policy *policy, const struct event_sink *sink)
{
    *events =
        (struct kernel_events){.cgroup = binding->entry.cgroup, .policy = policy, .sink = sink};
    events->ring = ring_buffer__new(binding->ring, on_record, events, NULL);
    if (!events->ring)
        return fail_errno("cannot read the sandbox's events");
    while (kernel_events_read(events))
        ;
    return 0;
}

bool kernel_events_read(struct kernel_events *events)
{
    if (events->fetch)
        return events->fetch(events->ring);
    events->batch = 0;
    return events->ring && ring_buffer__consume(events->ring) == -EAGAIN;
}

int kernel_events_rest(const struct kernel_events *events)
{
    uint64_t credit_until = clock_milliseconds() + ALLOWED_AT_ONCE * DENIAL_MILLISECONDS;

    return events->paid_at > credit_until ? (int)(events->paid_at - credit_until) : -1;
}

void kernel_events_close(struct kernel_events *events)
{
    if (!TAKE(events->fetch))
        ring_buffer__free(events->ring);
    events->ring = NULL;
}
