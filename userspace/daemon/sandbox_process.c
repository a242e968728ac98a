#include "daemon/sandbox_process.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/signalfd.h>

#include "daemon/link.h"
#include "daemon/state_folder.h"
#include "ipc/signals.h"
#include "sandbox/update.h"
#include "supervisor/description.h"
#include "supervisor/session.h"

#define FIRST_USAGE_MILLISECONDS 1000
#define USAGE_MILLISECONDS 5000
#define USER_HOME "/home/user"

struct sandbox_process {
    struct manager_link link;
    const struct manager *manager;
    struct arena arena;
    struct caller caller;
    struct policy policy;
    struct rule guards[7];
    struct caller_cgroups owners; /* where it has moved to, if it has */
    struct supervisor supervisor;
    loop_event *usage;
    bool claimed;
};

static json_t *introduction(const struct supervisor *supervisor)
{
    return json_pack("{ss si so}", "op", "describe", "version", LINK_VERSION, "sandbox",
                     supervisor_describe(supervisor));
}

static void on_change(void *context)
{
    struct sandbox_process *own = context;

    link_tell(&own->link, own->supervisor.ending ? json_pack("{ss}", "op", "leaving")
                                                 : introduction(&own->supervisor));
}

static void log_request(void *context, json_t *line)
{
    link_tell_request(&((struct sandbox_process *)context)->link, line);
}

CALLBACK(on_usage)
{
    struct sandbox_process *own = context;

    network_catch_up(&own->supervisor.sandbox.network);
    link_measure(&own->link);
    link_tell_usage(&own->link);
    timer_set(own->usage, USAGE_MILLISECONDS);
    /* Most of what making the sandbox took is free again, and there may be thousands of these. */
    malloc_trim(0);
}

CALLBACK(on_signal)
{
    struct signalfd_siginfo info;

    if (read(fd, &info, sizeof(info)) == sizeof(info) && info.ssi_signo != SIGCHLD)
        supervisor_end(context, NULL, NULL);
}

/* A sandbox from a pool that all callers share goes to its owner's cgroups before any command. */
static int move_to_owner(struct sandbox_process *own, uid_t account)
{
    TRY(caller_cgroups_open(&own->arena, &own->manager->bounds, account, &own->owners));
    int result = cgroup_enter(&own->owners.helpers, 0);
    caller_cgroups_close(&own->owners);
    return result ?: sandbox_move(&own->supervisor.sandbox, &own->owners.sandboxes);
}

static int claim(void *context, const json_t *request)
{
    struct sandbox_process *own = context;
    struct supervisor *supervisor = &own->supervisor;

    own->claimed = true;
    supervisor->idle_timeout = json_count(request, "idle_timeout_ms");

    timer_set(own->usage, FIRST_USAGE_MILLISECONDS);
    NEED(json_object_set(supervisor->about, "owner", json_object_get(request, "owner")) == 0);
    json_object_set(supervisor->about, "owner_name",
                    json_object_get(json_object_get(request, "asker"), "caller_name"));
    if (json_flag(request, "moves"))
        TRY(move_to_owner(own, json_count(request, "account")));
    return supervisor_claim(supervisor, request, NULL);
}

static void lose_manager(struct sandbox_process *own)
{
    link_close(&own->link);
    if (!own->claimed)
        supervisor_end(&own->supervisor, NULL, NULL);
}

/* Returns whether there was a request. */
static bool receive(struct sandbox_process *own)
{
    SCOPED_MESSAGE request = {0};
    int result = message_receive(own->link.fd, MESSAGE_BYTES_MAX, &request);
    bool claims = text_is(json_member(request.json, "op") ?: "", "claim");

    if (result == -EPIPE)
        lose_manager(own);
    else if (result == 0 && claims != own->claimed)
        session_open(&own->supervisor, &request, claims ? claim : NULL);
    else if (request.fd_count == 1)
        message_answer(request.fds[0], result ?: fail(EPIPE, "the sandbox is ending"), NULL, NULL,
                       0);
    return result == 0;
}

CALLBACK(on_request)
{
    receive(context);
}

static void on_next_manager(void *context, int link)
{
    struct sandbox_process *own = context;
    SCOPED_FD fd = link;

    /* The last manager may have sent a claim before it ended. */
    while (own->link.fd >= 0 && receive(own))
        continue;
    lose_manager(own);
    if (!own->supervisor.ending &&
        json_array_insert_new(own->link.backlog, 0, introduction(&own->supervisor)) == 0 &&
        link_open(&own->link, fd_take(&fd), on_request, own) == 0)
        link_tell_usage(&own->link);
}

/*
 * Masks and git's protection cover what is there when a sandbox is made, so one that needs them is
 * made when it is asked for.
 */
static bool may_wait(const struct plan *plan)
{
    bool grants = false, masks = false;

    VEC_EACH (path, &plan->resolved.paths)
        grants |= path->place == PLACE_GRANT;
    VEC_EACH (rule, &plan->policy->rules)
        masks |= rule->origin.layer != LAYER_BASELINE &&
                 (plan->host->bpf_lsm ? rule->kind == RULE_HIDE : rule_restricts(rule->kind));
    return !plan->resolved.writable.count && !(grants && masks);
}

static void guard_agents_files(const struct settings *settings, struct rule *guards)
{
    const struct origin origin = {LAYER_BASELINE, "baseline:agent"};

    const char *const denied[] = {settings->audit.is_file ? settings->audit.path : NULL,
                                  settings->keys, settings->tls_key};

    *guards++ = (struct rule){RULE_DENY, settings->socket, origin};
    *guards++ = (struct rule){RULE_DENY, settings->state, origin};
    *guards++ = (struct rule){RULE_READONLY, settings->policies, origin};
    for (size_t i = 0; i < COUNT(denied); i++)
        if (denied[i])
            *guards++ = (struct rule){RULE_DENY, denied[i], origin};
}

static int provision(struct sandbox_process *own, const struct hierarchy *cgroups,
                     const json_t *template)
{
    const char *folder = json_member(template, "folder");
    const char *sockets = path_join(&own->arena, own->manager->settings.state, STATE_SUPERVISORS);
    struct supervisor *supervisor = &own->supervisor;

    NEED(sockets && (own->usage = evtimer_new(supervisor->loop, on_usage, own)) &&
         json_object_set(supervisor->about, "policy", json_object_get(template, "name")) == 0);
    TRY(signals_catch(supervisor->loop, on_signal, supervisor));
    if (setsid() < 0 || chdir(folder ?: "/") < 0)
        return fail_errno("cannot enter the folder %s", folder ?: "/");
    own->caller.cwd = folder ?: WORKSPACE;
    guard_agents_files(&own->manager->settings, own->guards);
    TRY(sandbox_read_policy(json_object_get(template, "lines"), own->guards, &own->policy));
    return supervisor_open(
        supervisor,
        &(struct sandbox_spec){.policy = &own->policy,
                               .guards = own->guards,
                               .snapshot = json_object_get(template, "snapshot"),
                               .caller = &own->caller,
                               .request.home = json_flag(template, "user_home") ? USER_HOME : NULL,
                               .shared = cgroups,
                               .reports_allowed = true},
        sockets);
}

static int serve(struct sandbox_process *own, int opened)
{
    struct supervisor *supervisor = &own->supervisor;

    if (opened == -EAGAIN)
        error_prefix("the agent's bound on processes may be used up");
    if (opened < 0) {
        SCOPED_FREE char *why = strdup(error_message());

        link_tell(&own->link,
                  json_pack("{ss so si sb}", "op", "failed", "failure", json_text(why), "code",
                            -opened, "lasting", supervisor->sandbox.policy_at_fault));
        supervisor_end(supervisor, "error", why);
    } else {
        link_tell(&own->link, json_pack("{ss sb}", "op", "ready", "poolable",
                                        may_wait(supervisor->sandbox.plan)));
    }
    while (!supervisor->ending)
        supervisor_step(supervisor);
    network_catch_up(&supervisor->sandbox.network);

    int result = supervisor_close(supervisor);
    if (result < 0)
        say("sandbox %s: %s", supervisor->sandbox.id, error_message());
    link_finish(&own->link, result == 0);
    if (own->link.fd < 0)
        bounds_prune_alone(&own->manager->bounds, own->manager->settings.state);
    return result < 0;
}

int sandbox_process_main(const struct manager *manager, const struct hierarchy *cgroups,
                         const json_t *template)
{
    struct sandbox_process own = {
        .link = {.supervisor = &own.supervisor, .fd = -1, .backlog = json_array()},
        .manager = manager,
        .caller = manager->caller,
        .policy.arena = &own.arena,
        .owners = CALLER_CGROUPS_NONE};
    struct supervisor_host host = {
        {link_deliver, &own.link}, &own, on_next_manager, on_change, log_request};
    /* The link must close when this process lets go of it. */
    int link = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
    struct event_base *loop = NULL;

    if ((link < 0 || !freopen("/dev/null", "r", stdin) ? fail_errno("cannot keep its link") : 0) ||
        loop_open(true, &loop) < 0 || supervisor_init(&own.supervisor, loop, host) < 0 ||
        link_open(&own.link, link, on_request, &own) < 0) {
        say("cannot start a supervisor: %s", error_message());
        return 1;
    }
    return serve(&own, provision(&own, cgroups, template));
}
