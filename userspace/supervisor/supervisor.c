#include "supervisor/supervisor.h"

#include <sys/param.h>

#include "base/json.h"
#include "sandbox/transfer.h"
#include "supervisor/control_socket.h"
#include "supervisor/detached.h"
#include "supervisor/files.h"
#include "supervisor/interpreter.h"
#include "supervisor/ports.h"
#include "supervisor/process.h"
#include "supervisor/questions.h"
#include "supervisor/session.h"
#include "supervisor/settings.h"
#include "supervisor/snapshots.h"

static void deliver(void *context, const struct audit_event *event)
{
    static const char *const states[] = {"provisioning", "running",  "executing", "completed",
                                         "error",        "teardown", "paused"};
    struct supervisor *supervisor = context;

    ARRAY_EACH (state, states)
        if (event->kind == EVENT_LIFECYCLE && !event->operation && text_is(event->target, *state) &&
            !(supervisor->running && text_is(*state, "completed")))
            supervisor->state = *state;
    if (!supervisor->host.on_link)
        event_log_note(&supervisor->log, event);
    processes_note(supervisor, event);
    event_emit(&supervisor->host.events, event);
}

static void sort_event(void *context, const struct audit_event *event)
{
    if (event->kind == EVENT_APPROVAL)
        questions_note(context, event);
    else
        deliver(context, event);
}

CALLBACK(on_kernel_events)
{
    kernel_events_read(&((struct supervisor *)context)->sandbox.events);
}

CALLBACK(on_gateway_events)
{
    network_relay(&((struct supervisor *)context)->sandbox.network);
}

CALLBACK(on_oom_notice)
{
    ((struct supervisor *)context)->oom_noticed = true;
}

static void on_process_change(struct process *process)
{
    detached_note(process);
    sessions_note(process);
}

int supervisor_init(struct supervisor *supervisor, struct event_base *loop,
                    struct supervisor_host host)
{
    *supervisor = (struct supervisor){.host = host,
                                      .loop = loop,
                                      .sink = {sort_event, supervisor},
                                      .own_events = {deliver, supervisor},
                                      .state = "dormant",
                                      .on_process_change = on_process_change,
                                      .listener = -1};
    TAILQ_INIT(&supervisor->processes);
    TAILQ_INIT(&supervisor->detached);
    TAILQ_INIT(&supervisor->sessions);
    TAILQ_INIT(&supervisor->file_judges);
    TAILQ_INIT(&supervisor->turns);
    TAILQ_INIT(&supervisor->ports);
    TAILQ_INIT(&supervisor->connections);
    event_log_init(&supervisor->log, loop, supervisor->sandbox.id);
    TRY(sandbox_init(&supervisor->sandbox, &supervisor->sink));
    supervisor->sandbox.link =
        (struct frame_link){.on_frame = processes_on_frame, .context = supervisor};
    NEED((supervisor->about = json_object()) && (supervisor->labels = json_object()) &&
         (supervisor->questions = json_array()) &&
         (supervisor->tick = evtimer_new(loop, loop_wake, NULL)) &&
         (supervisor->kernel_events = evtimer_new(loop, on_kernel_events, supervisor)) &&
         (supervisor->gateway_events = evtimer_new(loop, on_gateway_events, supervisor)) &&
         (supervisor->oom_notice = evtimer_new(loop, on_oom_notice, supervisor)));
    return 0;
}

CALLBACK(on_caller)
{
    struct supervisor *supervisor = context;
    int link = control_socket_accept(fd);

    if (link >= 0 && supervisor->host.on_link)
        supervisor->host.on_link(supervisor->host.context, link);
    else if (link >= 0)
        session_open_link(supervisor, link);
}

static int listen_for_callers(void *context)
{
    struct supervisor *supervisor = context;
    struct sandbox *sandbox = &supervisor->sandbox;
    const char *folder =
        supervisor->folder
            ?: path_join(sandbox->plan->arena, sandbox->machine.state.path, CONTROL_FOLDER);

    NEED(folder);
    TRY(supervisor->listener = control_socket_listen(folder, &sandbox->record));
    return loop_watch(supervisor->loop, supervisor->listener, on_caller, supervisor,
                      &supervisor->accepting);
}

int supervisor_open(struct supervisor *supervisor, const struct sandbox_spec *spec,
                    const char *folder)
{
    struct sandbox *sandbox = &supervisor->sandbox;

    supervisor->folder = folder;
    sandbox->meanwhile = listen_for_callers;
    TRY(sandbox_open(sandbox, spec));
    return frame_link_open(&sandbox->link, supervisor->loop, fd_take(&sandbox->init.channel));
}

int supervisor_claim(struct supervisor *supervisor, const json_t *settings, const char *input)
{
    struct sandbox *sandbox = &supervisor->sandbox;
    json_t *environment = json_object_get(settings, "env");
    json_auto_t *lent = json_of_map(json_object_get(settings, "lent"));
    SCOPED_ARENA scratch = {0};

    clock_gettime(CLOCK_REALTIME, &supervisor->started);
    supervisor->claimed_at = clock_milliseconds();
    NEED(lent);
    TRY(process_read_variables(&scratch, environment, &(strings){0}));
    supervisor->environment = json_incref(environment);
    sandbox->network.lent = lent;
    int claimed = sandbox_claim(sandbox);
    sandbox->network.lent = NULL;
    TRY(claimed);
    VEC_EACH (publication, &sandbox->plan->policy->published)
        TRY(ports_publish(supervisor, publication));
    TRY(supervisor_update(supervisor, settings));
    if (input)
        TRY(transfer_in(sandbox, input));
    supervisor->last_used = clock_milliseconds();
    return 0;
}

/* An update can replace these descriptors, and the loop keeps nothing about them in the kernel. */
static int watch(struct supervisor *supervisor, loop_event *source, int fd)
{
    event_del(source);
    event_assign(source, supervisor->loop, fd, EV_READ, event_get_callback(source), supervisor);
    return fd < 0 ? 0 : loop_event_arm(source);
}

/* Returns when it is next due to be called, or UINT64_MAX. */
static uint64_t check_lifetime(struct supervisor *supervisor, uint64_t now)
{
    const struct network *network = &supervisor->sandbox.network;

    if (supervisor->running > interpreter_runs(supervisor) || supervisor->sandbox.frozen_at)
        supervisor->last_used = now;
    uint64_t idle_at =
        supervisor->idle_timeout ? supervisor->last_used + supervisor->idle_timeout : UINT64_MAX;
    uint64_t deadline = supervisor->deadline ?: UINT64_MAX;

    if (now >= MIN(deadline, idle_at))
        supervisor_end(supervisor, "expired",
                       now >= deadline ? "its lifetime is over" : "it was idle for too long");
    if (network->started && network->events < 0 && !supervisor->running)
        supervisor_end(supervisor, "error", "the sandbox's gateway has ended");
    return MIN(deadline, idle_at);
}

static int wait_and_serve(struct supervisor *supervisor, uint64_t patience)
{
    struct sandbox *sandbox = &supervisor->sandbox;
    int rest = kernel_events_rest(&sandbox->events),
        brief = oom_watch_patience(&supervisor->oom, rest);

    TRY(watch(supervisor, supervisor->kernel_events,
              sandbox->events.ring && rest < 0 ? sandbox->binding.ring : -1));
    TRY(watch(supervisor, supervisor->gateway_events, sandbox->network.events));
    TRY(watch(supervisor, supervisor->oom_notice,
              supervisor->oom.cgroup ? supervisor->oom.notice : -1));
    timer_set(supervisor->tick, MIN(patience, brief < 0 ? INT32_MAX : (uint64_t)brief));
    if (event_base_loop(supervisor->loop, EVLOOP_ONCE) < 0)
        return fail_errno("cannot wait for the sandbox");
    processes_watch_memory(supervisor);
    return 0;
}

void supervisor_step(struct supervisor *supervisor)
{
    uint64_t now = clock_milliseconds(), due = check_lifetime(supervisor, now);
    int result = supervisor->ending ? 0 : wait_and_serve(supervisor, due - now);

    if (result < 0)
        processes_fail(supervisor, result);
}

void supervisor_stop(struct supervisor *supervisor)
{
    if (supervisor->running)
        processes_stop(supervisor);
}

int supervisor_close(struct supervisor *supervisor)
{
    snapshots_close(supervisor);
    supervisor_stop(supervisor);
    files_close(supervisor);
    ports_close(supervisor);
    loop_event_free(&supervisor->accepting);
    loop_event_free(&supervisor->tick);
    loop_event_free(&supervisor->kernel_events);
    loop_event_free(&supervisor->gateway_events);
    loop_event_free(&supervisor->oom_notice);
    fd_close(&supervisor->listener);
    oom_watch_close(&supervisor->oom);

    int result = sandbox_destroy(&supervisor->sandbox);
    SCOPED_FREE char *why = result < 0 ? strdup(error_message()) : NULL;
    sessions_close(supervisor, result);
    detached_close_all(supervisor);
    processes_close(supervisor);
    event_log_close(&supervisor->log);
    json_decref(TAKE(supervisor->about));
    json_decref(TAKE(supervisor->labels));
    json_decref(TAKE(supervisor->environment));
    json_decref(TAKE(supervisor->questions));
    return result < 0 ? fail(-result, "%s", why ?: "out of memory") : 0;
}
