#include "supervisor/process.h"

#include <signal.h>
#include <sys/param.h>
#include <sys/wait.h>

#include "base/json.h"
#include "base/shortage.h"
#include "policy/compile/decide.h"
#include "policy/compile/explain.h"
#include "sandbox/init_link.h"

#define DENIALS_MAX 100
#define VARIABLES_MAX 1000
/* How long an init has to end a command, before the whole sandbox is stopped. */
#define KILL_MILLISECONDS 5000

static void process_free(struct process *process)
{
    TAILQ_REMOVE(&process->supervisor->processes, process, siblings);
    loop_event_free(&process->timer);
    arena_free(&process->arena);
    free(process);
}

static void finish(struct process *process, struct result result)
{
    struct supervisor *supervisor = process->supervisor;
    struct sandbox *sandbox = &supervisor->sandbox;

    while (kernel_events_read(&sandbox->events))
        ;
    if (!process->foreground)
        network_catch_up(&sandbox->network);
    process->result =
        process->timed_out ? (struct result){OUTCOME_TIMEOUT, EXIT_TIMEOUT, 0, 0} : result;
    process->microseconds = clock_microseconds() - process->started;
    process->ended = true;
    event_del(process->timer);
    sandbox_forget(sandbox, process->id);
    supervisor->running--;
    supervisor->last_used = clock_milliseconds();
    if (process->result.outcome != OUTCOME_ERROR)
        sandbox_announce(sandbox, "completed");
    if (process->released)
        process_free(process);
    else
        supervisor->on_process_end(process);
}

static void finish_with_error(struct process *process, int error, const char *why)
{
    process->why = arena_strdup(&process->arena, why);
    finish(process, (struct result){OUTCOME_ERROR, EXIT_REFUSED, 0, error});
}

static struct result result_of(const struct process *process, int status)
{
    struct result result = {OUTCOME_EXITED, WEXITSTATUS(status), 0, 0};

    if (WIFSIGNALED(status))
        result =
            (struct result){OUTCOME_SIGNALED, EXIT_SIGNAL + WTERMSIG(status), WTERMSIG(status), 0};
    /* A shell whose child was killed passes that on as its own status. */
    if (result.exit_code == EXIT_SIGNAL + SIGKILL && !process->killing &&
        oom_watch_explains(&process->supervisor->oom, process->earlier_oom_kills,
                           result.signal ? process->pid : 0))
        result.outcome = OUTCOME_OUT_OF_MEMORY;
    return result;
}

/* A fault is why the sandbox has to go. The commands that it explains end with it. */
static void stop_all(struct supervisor *supervisor, int fault, const char *why)
{
    sandbox_stop(&supervisor->sandbox);
    frame_link_close(&supervisor->sandbox.link);
    if (!supervisor->has_foreground)
        supervisor_end(supervisor, "error", why);
    LIST_EACH (process, &supervisor->processes) {
        if (process->ended)
            continue;
        /* The kernel may pick the init, or gVisor's kernel, when memory runs out. */
        bool starved =
            fault == -EPIPE && oom_watch_explains(&supervisor->oom, process->earlier_oom_kills, 0);
        if (fault && !starved)
            finish_with_error(process, -fault, why);
        else
            finish(process, (struct result){starved ? OUTCOME_OUT_OF_MEMORY : OUTCOME_SIGNALED,
                                            EXIT_SIGNAL + SIGKILL, SIGKILL, 0});
    }
}

void processes_stop(struct supervisor *supervisor)
{
    stop_all(supervisor, 0, NULL);
}

void processes_fail(struct supervisor *supervisor, int result)
{
    result = init_explain_end(&supervisor->sandbox.init, result);
    SCOPED_FREE char *why = strdup(error_message());
    stop_all(supervisor, result, why ?: "out of memory");
    error_set(0, "%s", why ?: "out of memory");
}

static void kill_process(struct process *process)
{
    if (process->killing || process->ended)
        return;
    process->killing = true;
    sandbox_signal(&process->supervisor->sandbox, process->id, SIGKILL);
    timer_set(process->timer, KILL_MILLISECONDS);
}

CALLBACK(on_deadline)
{
    struct process *process = context;

    process->timed_out |= !process->killing;
    if (process->foreground || process->killing)
        stop_all(process->supervisor, 0, "its init had to be stopped");
    else
        kill_process(process);
}

void report_not_run(const struct sandbox *sandbox, const char *path, uint16_t rule)
{
    const struct policy *policy = sandbox->plan->policy;
    SCOPED_ARENA scratch = {0};

    event_emit(sandbox->sink, &(struct audit_event){.kind = EVENT_EXEC,
                                                    .verdict = VERDICT_DENY,
                                                    .operation = "exec",
                                                    .target = path,
                                                    .rule = explain_rule(policy, rule),
                                                    .remedy = explain_remedy(&scratch, policy, rule,
                                                                             "--exec", path)});
}

static void explain_refusal(struct process *process, const char *program)
{
    struct sandbox *sandbox = &process->supervisor->sandbox;
    const struct plan *plan = sandbox->plan;
    const char *path = path_join(&process->arena, process->folder, program);

    while (kernel_events_read(&sandbox->events))
        ;
    if (!path || process->denials.count ||
        resolve_target(&process->arena, &plan->resolved, plan->caller, path, &path) < 0)
        return;
    struct bly_verdict verdict = decide_path(&plan->table, path, BLY_EXEC);
    if (!verdict.allowed)
        report_not_run(sandbox, path, verdict.rule);
}

static void on_not_started(struct process *process, int error, const char *program)
{
    if (error == ENOENT) {
        finish(process, (struct result){OUTCOME_NOT_FOUND, EXIT_NOT_FOUND, 0, ENOENT});
    } else if (is_shortage(error) && !process->foreground) {
        error_set(error, "cannot start %s", program);
        finish_with_error(process, error, error_message());
    } else {
        if (!process->foreground)
            explain_refusal(process, program);
        finish(process, (struct result){OUTCOME_NOT_PERMITTED, EXIT_NOT_PERMITTED, 0, error});
    }
}

static void on_news(struct process *process, const struct frame *frame)
{
    int result = frame_result(frame);

    if (result < 0)
        finish_with_error(process, -result, error_message());
    else if (frame->type == FRAME_STARTED)
        process->pid = frame->value;
    else if (frame->type == FRAME_NOT_STARTED)
        on_not_started(process, frame->value, frame->bytes);
    else if (frame->type == FRAME_ENDED)
        finish(process, result_of(process, frame->value));
    else if (frame->type == FRAME_STOPPED)
        process->stopped = true;
}

void processes_on_frame(void *context, int result, const struct frame *frame)
{
    struct supervisor *supervisor = context;

    if (result < 0)
        processes_fail(supervisor, result);
    LIST_EACH (process, &supervisor->processes)
        if (frame && process->id == frame->id && !process->ended)
            return on_news(process, frame);
}

void processes_note(struct supervisor *supervisor, const struct audit_event *event)
{
    if (event->verdict == VERDICT_ALLOW)
        return;
    LIST_EACH (process, &supervisor->processes)
        if (!process->ended && !process->foreground)
            denials_note(&process->arena, &process->denials, DENIALS_MAX, event);
}

static int spawn(struct process *process, const struct command *command, uint64_t timeout)
{
    struct supervisor *supervisor = process->supervisor;
    struct sandbox *sandbox = &supervisor->sandbox;
    uint64_t limit = sandbox->plan->limits.timeout;

    NEED(process->timer = evtimer_new(supervisor->loop, on_deadline, process));
    NEED(process->folder = arena_strdup(&process->arena, command->folder));
    if (!supervisor->oom.cgroup)
        oom_watch_open(&supervisor->oom, &sandbox->cgroup, !sandbox->plan->traits->own_kernel);
    process->earlier_oom_kills = MAX(cgroup_oom_kills(&sandbox->cgroup), 0);
    TRY(sandbox_spawn(sandbox, process->id, command));
    if ((timeout = limit && (!timeout || limit < timeout) ? limit : timeout)) {
        process->deadline = clock_milliseconds() + timeout;
        timer_set(process->timer, timeout);
    }
    supervisor->running++;
    supervisor->has_foreground |= command->foreground;
    sandbox_announce(sandbox, "executing");
    return 0;
}

int process_start(struct supervisor *supervisor, const struct command *command, uint64_t timeout,
                  struct process **out)
{
    if (supervisor->ending || supervisor->last_id == INT32_MAX)
        return fail(EPIPE, "the sandbox is ending");
    struct process *process = malloc(sizeof(*process));
    NEED(process);
    *process = (struct process){.supervisor = supervisor,
                                .id = ++supervisor->last_id,
                                .foreground = command->foreground,
                                .started = clock_microseconds()};
    TAILQ_INSERT_TAIL(&supervisor->processes, process, siblings);

    int result = spawn(process, command, timeout);
    if (result < 0)
        process_free(process);
    else
        *out = process;
    return result;
}

static int read_arguments(struct arena *arena, const json_t *list, strings *out)
{
    JSON_EACH (item, list) {
        if (!json_is_string(item))
            return fail(EINVAL, "the command's arguments must be strings");
        TRY(VEC_PUSH(arena, out, json_string_value(item)));
    }
    if (out->count == 0 || !*out->at[0])
        return fail(EINVAL, "there is no command to run");
    return VEC_PUSH(arena, out, NULL);
}

static int read_environment(struct arena *arena, const struct plan *plan, const json_t *list,
                            strings *out)
{
    if (json_array_size(list) > VARIABLES_MAX)
        return fail(E2BIG, "a command may set at most %d variables", VARIABLES_MAX);
    VEC_EACH (entry, &plan->resolved.environment)
        TRY(VEC_PUSH(arena, out, *entry));
    JSON_EACH (item, list) {
        const char *entry = json_string_value(item) ?: "", *equals = strchr(entry, '=');

        if (!equals || equals == entry)
            return fail(EINVAL, "a variable must be written as NAME=VALUE");
        TRY(VEC_PUSH(arena, out, entry));
    }
    return environment_settle(arena, out);
}

int process_start_requested(struct supervisor *supervisor, const json_t *request,
                            const int streams[3], struct process **out)
{
    const struct plan *plan = supervisor->sandbox.plan;
    strings arguments = {0}, environment = {0};
    struct command command = {.folder = plan->resolved.cwd, .environment = &environment};
    SCOPED_ARENA arena = {0};

    TRY(read_arguments(&arena, json_object_get(request, "argv"), &arguments));
    TRY(read_environment(&arena, plan, json_object_get(request, "env"), &environment));
    command.arguments = (char *const *)arguments.at;
    for (int stream = 0; stream < 3; stream++)
        command.sources[stream] =
            (command.passed[stream] = streams[stream]) < 0 ? STREAM_NULL : STREAM_PASSED;
    return process_start(supervisor, &command, json_count(request, "timeout_ms"), out);
}

int process_signal(struct process *process, int number)
{
    static const int passed_on[] = {SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGTERM};
    bool known = number == SIGKILL;

    ARRAY_EACH (other, passed_on)
        known |= *other == number;
    if (!known)
        return fail(EINVAL, "signal %d cannot be sent to a command", number);
    /* What a terminal sends goes to the whole job; the rest are for the command alone. */
    if (number == SIGKILL)
        kill_process(process);
    else if (!process->ended)
        sandbox_signal(&process->supervisor->sandbox, process->id,
                       number == SIGHUP || number == SIGINT || number == SIGQUIT ? -number
                                                                                 : number);
    return 0;
}

void process_release(struct process **process)
{
    if (!*process)
        return;
    (*process)->released = true;
    ((*process)->ended ? process_free : kill_process)(*process);
    *process = NULL;
}

int process_result(const struct process *process, json_t **out)
{
    const struct result *result = &process->result;

    if (result->outcome == OUTCOME_ERROR)
        return fail(result->error, "%s", process->why ?: "out of memory");
    if (out)
        NEED(*out = json_pack("{si ss si so sI sI}", "exit_code", result->exit_code, "outcome",
                              outcome_name(result->outcome), "signal", result->signal, "denials",
                              denials_to_json(&process->denials, process->supervisor->sandbox.id),
                              "denial_count", (json_int_t)process->denials.count, "microseconds",
                              (json_int_t)process->microseconds));
    return 0;
}

void processes_close(struct supervisor *supervisor)
{
    LIST_EACH (process, &supervisor->processes)
        process_free(process);
}

const char *outcome_name(enum outcome outcome)
{
    static const char *const names[] = {
        [OUTCOME_ERROR] = "error",
        [OUTCOME_EXITED] = "exited",
        [OUTCOME_SIGNALED] = "signaled",
        [OUTCOME_TIMEOUT] = "timeout",
        [OUTCOME_OUT_OF_MEMORY] = "out-of-memory",
        [OUTCOME_NOT_PERMITTED] = "not-permitted",
        [OUTCOME_NOT_FOUND] = "not-found",
    };

    return names[outcome];
}
