#include "supervisor/process.h"

#include <signal.h>
#include <sys/param.h>
#include <sys/wait.h>

#include "base/shortage.h"
#include "policy/compile/decide.h"
#include "policy/compile/explain.h"
#include "sandbox/init_link.h"
#include "sandbox/memory.h"
#include "supervisor/notices.h"
#include "supervisor/request_log.h"

#define DENIALS_MAX 100
#define LISTED_BYTES_MAX 1024
/* How long an init has to end a command, before the whole sandbox is stopped. */
#define KILL_MILLISECONDS 5000

static void process_free(struct process *process)
{
    TAILQ_REMOVE(&process->supervisor->processes, process, siblings);
    loop_event_free(&process->timer);
    json_decref(process->argv);
    json_decref(process->asker);
    arena_free(&process->arena);
    free(process);
}

/* Takes over `details`. */
static void log_command(const struct process *process, const char *operation, json_t *details)
{
    request_log(process->supervisor,
                (struct logged_request){process->asker, operation,
                                        json_string_value(json_array_get(process->argv, 0)),
                                        details},
                0);
}

static void finish(struct process *process, struct result result)
{
    struct supervisor *supervisor = process->supervisor;
    struct sandbox *sandbox = &supervisor->sandbox;

    while (kernel_events_read(&sandbox->events))
        ;
    if (!process->foreground) {
        network_catch_up(&sandbox->network);
        git_link_sync(sandbox);
    }
    process->result =
        process->timed_out ? (struct result){OUTCOME_TIMEOUT, EXIT_TIMEOUT, 0, 0} : result;
    process->microseconds = clock_microseconds() - process->started;
    process->ended = true;
    event_del(process->timer);
    sandbox_forget(sandbox, process->id);
    supervisor->running--;
    supervisor->last_used = clock_milliseconds();
    log_command(process, "exit",
                json_pack("{si ss si sI}", "process", process->id, "outcome",
                          outcome_name(process->result.outcome), "exit_code",
                          process->result.exit_code, "microseconds",
                          (json_int_t)process->microseconds));
    if (process->result.outcome != OUTCOME_ERROR)
        sandbox_announce(sandbox, "completed");
    supervisor->on_process_change(process);
    process->reported = true;
    if (process->released)
        process_free(process);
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
        (process->starved ||
         oom_watch_explains(&process->supervisor->oom, process->earlier_oom_kills,
                            result.signal ? process->pid : 0)))
        result.outcome = OUTCOME_OUT_OF_MEMORY;
    return result;
}

static void finish_all(struct supervisor *supervisor, int fault, const char *why)
{
    LIST_EACH (process, &supervisor->processes) {
        if (process->ended)
            continue;
        /* The kernel may pick the init, or a kernel of the sandbox's own, when memory runs out. */
        bool starved =
            fault == -EPIPE && oom_watch_explains(&supervisor->oom, process->earlier_oom_kills, 0);
        if (fault && !starved && !process->killing)
            finish_with_error(process, -fault, why);
        else
            finish(process, (struct result){starved ? OUTCOME_OUT_OF_MEMORY : OUTCOME_SIGNALED,
                                            EXIT_SIGNAL + SIGKILL, SIGKILL, 0});
    }
}

static int restart(struct supervisor *supervisor, const char *why)
{
    struct sandbox *sandbox = &supervisor->sandbox;

    supervisor->paused = false;
    TRY(sandbox_restart(sandbox));
    TRY(frame_link_open(&sandbox->link, supervisor->loop, fd_take(&sandbox->init.channel)));
    event_emit(sandbox->sink, &(struct audit_event){.kind = EVENT_LIFECYCLE,
                                                    .target = "restarted",
                                                    .rule = "baseline:lifetime",
                                                    .error = why});
    return 0;
}

/* Every command ends. With a cause in `why`, the files stay if the substrate can start again. */
static void stop_all(struct supervisor *supervisor, int fault, const char *why)
{
    struct sandbox *sandbox = &supervisor->sandbox;
    bool restarts =
        why && !supervisor->has_foreground && !supervisor->ending && sandbox_can_restart(sandbox);
    int restarted = -1;

    frame_link_close(&sandbox->link);
    if (restarts && (restarted = restart(supervisor, why)) < 0)
        supervisor_end(supervisor, "error", error_message());
    if (restarted < 0)
        sandbox_stop(sandbox);
    supervisor->past_oom_kills = cgroup_oom_kills(&sandbox->cgroup);
    if (restarted < 0 && !supervisor->has_foreground)
        supervisor_end(supervisor, "error", why);
    finish_all(supervisor, fault, why);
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

/* A kernel of its own may hang, or end a command with any status, once it has lost a process. */
static bool kernel_was_hit(const struct supervisor *supervisor)
{
    const struct sandbox *sandbox = &supervisor->sandbox;

    return sandbox->plan->traits->own_kernel && sandbox->init.pid > 0 &&
           cgroup_oom_kills(&sandbox->cgroup) > MAX(supervisor->past_oom_kills, 0);
}

void processes_watch_memory(struct supervisor *supervisor)
{
    oom_watch_look(&supervisor->oom, supervisor->oom_noticed);
    supervisor->oom_noticed = false;
    if (supervisor->oom.seen > supervisor->past_oom_kills && kernel_was_hit(supervisor))
        stop_all(supervisor, -EPIPE, "the sandbox ran out of memory");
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

    if (process->supervisor->sandbox.frozen_at)
        return;
    process->timed_out |= !process->killing;
    if (process->foreground || process->killing)
        stop_all(process->supervisor, 0, "its init had to be stopped");
    else
        kill_process(process);
}

void processes_postpone(struct supervisor *supervisor, uint64_t milliseconds)
{
    uint64_t now = clock_milliseconds();

    LIST_EACH (process, &supervisor->processes) {
        process->deadline += process->deadline ? milliseconds : 0;
        if (!process->ended && (process->killing || process->deadline))
            timer_set(process->timer,
                      process->killing ? KILL_MILLISECONDS : MAX(process->deadline, now) - now);
    }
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
        report_denied(sandbox, EVENT_EXEC, path, verdict.rule);
}

static void on_not_started(struct process *process, int error, const char *program)
{
    if (error == ENOENT) {
        finish(process, (struct result){OUTCOME_NOT_FOUND, EXIT_NOT_FOUND, 0, ENOENT});
    } else if (error == E2BIG) {
        error_set(0,
                  "cannot start %s: an argument or a variable is too long; each may have %d KiB, "
                  "so put more in a file or on standard input",
                  program, ARGUMENT_MAX >> 10);
        finish_with_error(process, error, error_message());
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

    if (result < 0) {
        finish_with_error(process, -result, error_message());
    } else if (frame->type == FRAME_STARTED && !process->pid && frame->value > 0) {
        process->pid = frame->value;
        process->supervisor->on_process_change(process);
    } else if (frame->type == FRAME_COUNTS) {
        process->starved = frame->value;
    } else if (frame->type == FRAME_NOT_STARTED) {
        on_not_started(process, frame->value, frame->bytes);
    } else if (frame->type == FRAME_ENDED && kernel_was_hit(process->supervisor)) {
        process->supervisor->oom_noticed = true;
    } else if (frame->type == FRAME_ENDED) {
        finish(process, result_of(process, frame->value));
    } else if (frame->type == FRAME_STOPPED) {
        process->stopped = true;
        /* No shell is there to take the terminal back. */
        if (process->has_terminal && !process->foreground)
            sandbox_signal(&process->supervisor->sandbox, process->id, -SIGCONT);
    }
}

void processes_on_frame(void *context, int result, const struct frame *frame)
{
    struct supervisor *supervisor = context;

    if (frame && !frame->id && frame_result(frame) < 0)
        return processes_fail(supervisor, -EPIPE);
    if (result < 0)
        processes_fail(supervisor, result);
    if (frame)
        notice_report(&supervisor->sandbox, frame);
    LIST_EACH (process, &supervisor->processes)
        if (frame && process->id == frame->id && !process->ended)
            return on_news(process, frame);
}

void processes_note(struct supervisor *supervisor, const struct audit_event *event)
{
    if (!event_is_denial(event))
        return;
    LIST_EACH (process, &supervisor->processes)
        if (!process->ended && !process->foreground)
            denials_note(&process->arena, &process->denials, DENIALS_MAX, event);
}

static int note_command(struct process *process, const struct command *command)
{
    size_t room = LISTED_BYTES_MAX;

    clock_gettime(CLOCK_REALTIME, &process->time);
    NEED((process->folder = arena_strdup(&process->arena, command->folder)) &&
         (process->argv = json_array()));
    for (char *const *word = command->arguments; *word && room > 0; word++) {
        const char *kept = arena_strndup(&process->arena, *word, strnlen(*word, room));

        NEED(kept && json_array_append_new(process->argv, json_utf8(kept)) == 0);
        room -= MIN(room, strlen(kept) + 1);
    }
    ARRAY_EACH (source, command->sources)
        process->has_terminal |= *source == STREAM_TERMINAL;
    return 0;
}

static int spawn(struct process *process, const struct command *command, uint64_t timeout)
{
    struct supervisor *supervisor = process->supervisor;
    struct sandbox *sandbox = &supervisor->sandbox;
    uint64_t limit = sandbox->plan->limits.timeout;

    NEED(process->timer = evtimer_new(supervisor->loop, on_deadline, process));
    TRY(note_command(process, command));
    TRY(memory_make_room(sandbox, MEMORY_FOR_COMMAND, supervisor_is_idle(supervisor)));
    if (supervisor->oom.cgroup)
        process->earlier_oom_kills = MAX(cgroup_oom_kills(&sandbox->cgroup), 0);
    if (!command->foreground)
        git_link_sync(sandbox);
    TRY(sandbox_spawn(sandbox, process->id, command));
    /* The first command need not wait for this, since a kill that comes sooner is still counted. */
    if (!supervisor->oom.cgroup)
        oom_watch_open(&supervisor->oom, &sandbox->cgroup, !sandbox->plan->traits->own_kernel);
    if ((timeout = limit && (!timeout || limit < timeout) ? limit : timeout)) {
        process->deadline = clock_milliseconds() + timeout;
        timer_set(process->timer, timeout);
    }
    supervisor->running++;
    supervisor->has_foreground |= command->foreground;
    log_command(process, "exec",
                json_pack("{si sO so}", "process", process->id, "argv", process->argv, "cwd",
                          json_utf8(process->folder)));
    sandbox_announce(sandbox, "executing");
    return 0;
}

int process_start(struct supervisor *supervisor, const struct command *command, uint64_t timeout,
                  struct process **out)
{
    if (supervisor->ending || supervisor->last_id == INT32_MAX)
        return fail(EPIPE, "the sandbox is ending");
    TRY(supervisor_check_runs(supervisor));
    struct process *process = malloc(sizeof(*process));
    NEED(process);
    *process = (struct process){.supervisor = supervisor,
                                .id = ++supervisor->last_id,
                                .asker = json_incref(supervisor->asker),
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
    ((*process)->reported ? process_free : kill_process)(*process);
    *process = NULL;
}

int process_find(const struct supervisor *supervisor, uint64_t id, struct process **out)
{
    LIST_EACH (process, &supervisor->processes) {
        *out = process;
        if (process->id == id)
            return 0;
    }
    return fail(ESRCH, "the sandbox has no process %llu; bailey ps %s lists them",
                (unsigned long long)id, supervisor->sandbox.id);
}

void processes_close(struct supervisor *supervisor)
{
    LIST_EACH (process, &supervisor->processes)
        process_free(process);
}
