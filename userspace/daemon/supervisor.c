#include "daemon/supervisor.h"

#include <signal.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "daemon/state_folder.h"
#include "image/image.h"
#include "policy/digest.h"
#include "policy/flat.h"
#include "policy/merge.h"
#include "supervisor/supervise.h"

#define USAGE_MILLISECONDS 5000
#define NOTES_MAX 20
#define PRUNE_TRIES 10
#define PRUNE_MICROSECONDS 20000

int supervisor_watch(const struct supervisor *supervisor, int fd, unsigned source)
{
    struct epoll_event event = {.events = EPOLLIN, .data.u32 = source};

    if (fd < 0 || epoll_ctl(supervisor->poll, EPOLL_CTL_ADD, fd, &event) < 0)
        return fail_errno("cannot watch a descriptor");
    return 0;
}

int supervisor_read_policy(struct supervisor *supervisor, const json_t *lines, struct policy *out)
{
    const struct settings *settings = supervisor->settings;
    const struct origin origin = {LAYER_BASELINE, "baseline:agent"};
    const struct rule own[] = {{RULE_DENY, settings->socket, origin},
                               {RULE_DENY, settings->state, origin},
                               {RULE_READONLY, settings->policies, origin}};

    *out = (struct policy){.arena = &supervisor->arena};
    TRY(policy_unflatten(out, lines));
    TRY(policy_merge_baseline(out));
    ARRAY_EACH (rule, own)
        TRY(policy_add_rule(out, *rule));
    if (settings->audit_is_file)
        TRY(policy_add_rule(out, (struct rule){RULE_DENY, settings->audit, origin}));
    return 0;
}

json_t *supervisor_describe(const struct supervisor *supervisor)
{
    json_auto_t *partial = json_array();
    json_auto_t *unobserved = json_array();
    char digest[POLICY_DIGEST_SIZE] = "";
    int lost = 0;

    VEC_EACH (assessed, &supervisor->plan.statuses)
        if (rule_status_asked_by(assessed) && assessed->limit &&
            json_array_size(partial) < NOTES_MAX)
            lost |= json_array_append_new(
                partial, json_sprintf("%s: %s", rule_status_asked_by(assessed), assessed->limit));
    VEC_EACH (kind, &supervisor->plan.unobserved)
        lost |= json_array_append_new(unobserved, json_text(*kind));
    if (lost || policy_digest(&supervisor->policy, digest) < 0)
        return NULL;
    return json_pack("{ss ss ss ss ss sI si so sO sO}", "sandbox", supervisor->sandbox.id, "state",
                     supervisor->state, "policy", json_member(supervisor->template, "name"),
                     "policy_hash", digest, "substrate",
                     substrate_name(policy_substrate(&supervisor->policy)), "owner",
                     (json_int_t)supervisor->owner, "pid", getpid(), "started",
                     json_time(supervisor->started), "partial", partial, "unobserved", unobserved);
}

void supervisor_end(struct supervisor *supervisor, const char *state, const char *why)
{
    if (supervisor->ending)
        return;
    supervisor->ending = true;
    if (why)
        event_emit(&supervisor->sink, &(struct audit_event){.kind = EVENT_LIFECYCLE,
                                                            .target = state,
                                                            .rule = "baseline:lifetime",
                                                            .error = why});
    link_tell(supervisor, json_pack("{ss}", "op", "leaving"));
    job_signal(&supervisor->job, SIGKILL);
}

static void on_timer(struct supervisor *supervisor)
{
    uint64_t now = clock_milliseconds(), ticks;

    if (read(supervisor->timer, &ticks, sizeof(ticks)) < 0)
        return;
    if (supervisor->commander)
        supervisor->last_used = now;
    if (now >= supervisor->deadline)
        supervisor_end(supervisor, "expired", "its lifetime is over");
    if (now >= supervisor->last_used + supervisor->idle_timeout)
        supervisor_end(supervisor, "expired", "it was idle for too long");
    if (supervisor->ending)
        return;
    network_catch_up(&supervisor->sandbox.network);
    link_tell_usage(supervisor);
    uint64_t next = MIN(supervisor->deadline, supervisor->last_used + supervisor->idle_timeout);
    timerfd_settime(
        supervisor->timer, 0,
        &(struct itimerspec){.it_value = timespec_of(MIN(next - now, USAGE_MILLISECONDS))}, NULL);
}

/* One at a time, since serving one may close another's descriptor. */
static void serve_one(void *context)
{
    struct supervisor *supervisor = context;
    struct signalfd_siginfo info;
    struct epoll_event event;

    if (epoll_wait(supervisor->poll, &event, 1, 0) != 1)
        return;
    if (event.data.u32 < SESSIONS_MAX)
        session_serve(supervisor, &supervisor->sessions[event.data.u32]);
    else if (event.data.u32 == SOURCE_LINK)
        link_serve(supervisor);
    else if (event.data.u32 == SOURCE_LISTENER)
        link_accept(supervisor);
    else if (event.data.u32 == SOURCE_TIMER)
        on_timer(supervisor);
    else if (read(supervisor->signals, &info, sizeof(info)) > 0)
        supervisor_end(supervisor, NULL, NULL);
}

static void run_command(struct supervisor *supervisor)
{
    struct parcel *command = &supervisor->command;
    bool last = json_flag(command->json, "last");
    json_t *answer = NULL;
    int result = job_run(&supervisor->job, json_object_get(command->json, "command"), command->fds,
                         (struct duty){supervisor->poll, serve_one, supervisor}, &answer);
    SCOPED_FREE char *why = result < 0 ? strdup(error_message()) : NULL;

    parcel_free(command);
    supervisor->last_used = clock_milliseconds();
    link_tell_usage(supervisor);
    /* The caller's quota is free by the time that it has the result. */
    if (last)
        supervisor_end(supervisor, NULL, NULL);
    if (supervisor->sandbox.init.pid == 0)
        supervisor_end(supervisor, "error", why ?: "its init had to be stopped");
    if (result < 0)
        error_set(0, "%s", why ?: "out of memory");
    if (supervisor->commander)
        session_answer(supervisor, TAKE(supervisor->commander), result, TAKE(answer), -1);
    json_decref(answer);
}

static void serve(struct supervisor *supervisor)
{
    while (!supervisor->ending) {
        int result = sandbox_attend(&supervisor->sandbox, supervisor->poll);

        if (result < 0) {
            SCOPED_FREE char *why = strdup(error_message());

            supervisor_end(supervisor, "error", why);
        }
        if (result > 0)
            serve_one(supervisor);
        if (supervisor->command.json && !supervisor->ending)
            run_command(supervisor);
    }
}

/*
 * Masks and git's protection cover what is there when a sandbox is made, so one that needs them is
 * made when it is asked for.
 */
static bool may_wait(const struct plan *plan)
{
    bool grants = false, restricts = false;

    VEC_EACH (path, &plan->resolved.paths)
        grants |= path->place == PLACE_GRANT;
    VEC_EACH (rule, &plan->policy->rules)
        restricts |= rule_restricts(rule->kind) && rule->origin.layer != LAYER_BASELINE;
    return !plan->resolved.writable.count && (plan->host->bpf_lsm || !grants || !restricts);
}

static int set_up_process(struct supervisor *supervisor)
{
    const char *folder = json_member(supervisor->template, "folder");
    sigset_t stops;

    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGHUP);
    if (sigprocmask(SIG_BLOCK, &stops, NULL) < 0 || setsid() < 0 ||
        (supervisor->poll = epoll_create1(EPOLL_CLOEXEC)) < 0)
        return fail_errno("cannot set up a supervisor");
    if (chdir(folder ?: "/") < 0)
        return fail_errno("cannot enter the folder %s", folder);
    supervisor->caller.cwd = folder ?: WORKSPACE;
    supervisor->signals = signalfd(-1, &stops, SFD_CLOEXEC | SFD_NONBLOCK);
    supervisor->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    TRY(supervisor_watch(supervisor, supervisor->link, SOURCE_LINK));
    TRY(supervisor_watch(supervisor, supervisor->signals, SOURCE_SIGNALS));
    TRY(supervisor_watch(supervisor, supervisor->timer, SOURCE_TIMER));
    return job_open(&supervisor->job, &supervisor->sandbox);
}

/* `lasting` is left true where the policy is at fault, so that trying again would not help. */
static int provision(struct supervisor *supervisor, const struct hierarchy *shared, bool *lasting)
{
    struct arena *arena = &supervisor->arena;
    struct sandbox *sandbox = &supervisor->sandbox;
    struct plan *plan = &supervisor->plan;

    TRY(sandbox_init(sandbox, &supervisor->sink));
    TRY(set_up_process(supervisor));
    TRY(machine_open(arena, &supervisor->caller, &supervisor->machine));
    supervisor->request.state_folder = supervisor->machine.state.path;
    TRY(supervisor_read_policy(supervisor, json_object_get(supervisor->template, "lines"),
                               &supervisor->policy));
    TRY(image_prepare(&supervisor->policy, &supervisor->caller, &supervisor->request.image));
    *lasting = true;
    TRY(plan_compile(&supervisor->policy, &supervisor->caller, &supervisor->request, plan));
    *lasting = false;
    TRY(machine_probe(arena, &supervisor->machine));
    *lasting = true;
    TRY(plan_for_host(plan, &supervisor->machine.host));
    TRY(plan_accept(plan));
    *lasting = false;
    sandbox->report_allowed = true;
    sandbox->shared = shared;
    TRY(sandbox_create(sandbox, plan, &supervisor->machine));
    *lasting = true;
    TRY(plan_accept(plan));
    *lasting = false;
    TRY(supervisor->listener = state_folder_listen(supervisor->settings->state, &sandbox->record));
    return supervisor_watch(supervisor, supervisor->listener, SOURCE_LISTENER);
}

/* With no manager to do it, the last supervisor removes the agent's cgroups. */
static void prune_bounds(const struct supervisor *supervisor)
{
    bounds_leave(supervisor->bounds);
    /* A manager that was killed may hold its lock a moment longer, and a frontend its cgroup. */
    for (int try = 0; try < PRUNE_TRIES; try++) {
        SCOPED_FD lock = state_folder_lock_if_unused(supervisor->settings->state);

        if (lock >= 0 && !bounds_prune(supervisor->bounds, NULL, NULL))
            return;
        fd_close(&lock);
        usleep(PRUNE_MICROSECONDS);
    }
}

static int conclude(struct supervisor *supervisor)
{
    network_catch_up(&supervisor->sandbox.network);
    int result = sandbox_destroy(&supervisor->sandbox);

    if (result < 0)
        say("sandbox %s: %s", supervisor->sandbox.id, error_message());
    ARRAY_EACH (session, supervisor->sessions)
        if (session->fd >= 0 && session->removes)
            packet_answer(session->fd, result, NULL, NULL, 0);
    link_finish(supervisor, result == 0);
    if (supervisor->link < 0)
        prune_bounds(supervisor);
    return result < 0;
}

int supervisor_main(const struct supervisor_start *start)
{
    struct supervisor supervisor = {.settings = start->settings,
                                    .bounds = start->bounds,
                                    .owners = CALLER_CGROUPS_NONE,
                                    .template = start->template,
                                    .caller = *start->caller,
                                    .sink = {link_deliver, &supervisor},
                                    .job = JOB_NONE,
                                    .link = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0),
                                    .backlog = json_array(),
                                    .state = "dormant"};
    bool lasting = false;

    ARRAY_EACH (session, supervisor.sessions)
        session->fd = -1;
    /* The link must close when this process lets go of it. */
    if (supervisor.link < 0 || !freopen("/dev/null", "r", stdin)) {
        say("cannot start a supervisor: %s", strerror(errno));
        return 1;
    }
    int result = provision(&supervisor, start->sandboxes, &lasting);
    if (result == -EAGAIN)
        error_prefix("the agent's bound on processes may be used up");
    if (result < 0) {
        SCOPED_FREE char *why = strdup(error_message());

        link_tell(&supervisor, json_pack("{ss so si sb}", "op", "failed", "failure", json_text(why),
                                         "code", -result, "lasting", lasting));
        supervisor_end(&supervisor, "error", why);
    } else {
        link_tell(&supervisor,
                  json_pack("{ss sb}", "op", "ready", "poolable", may_wait(&supervisor.plan)));
        serve(&supervisor);
    }
    return conclude(&supervisor);
}
