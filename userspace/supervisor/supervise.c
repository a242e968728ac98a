#include "supervisor/supervise.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/exit_codes.h"
#include "sandbox/oom.h"
#include "supervisor/streams.h"

/* How long an init has to end a command, before the whole sandbox is stopped. */
#define KILL_MILLISECONDS 5000

struct supervision {
    struct sandbox *sandbox;
    const struct command *command;
    struct streams streams;
    struct oom_watch oom;
    uint64_t timeout;
    int deadline; /* a timerfd */
    bool spares;  /* the sandbox is to outlive a command that is killed */
    bool killing, timed_out;
    bool suspend_passed_on;
    bool ended;
    struct result result;
};

static int send_command(struct supervision *supervisor)
{
    const struct command *command = supervisor->command;
    SCOPED_FREE char **variables = calloc(command->environment->count + 1, sizeof(*variables));
    struct exec_request request = {.folder = command->folder,
                                   .program = command->program,
                                   .arguments = (char **)command->arguments,
                                   .variables = variables};
    struct message message = {.type = MESSAGE_EXEC};

    NEED(variables);
    for (size_t i = 0; i < command->environment->count; i++)
        variables[i] = (char *)command->environment->at[i];
    for (int stream = 0; stream < 3; stream++) {
        request.streams[stream] = supervisor->streams.sources[stream];
        if (request.streams[stream] == STREAM_PASSED)
            message.fds[message.fd_count++] = supervisor->streams.passed[stream];
    }
    int result = exec_request_pack(&request, &message);
    if (result < 0)
        return fail(-result, "cannot send the command: %s", strerror(-result));
    result = init_send(&supervisor->sandbox->init, message);
    free(message.bytes);
    streams_handed_over(&supervisor->streams);
    return result;
}

static int set_deadline(struct supervision *supervisor, uint64_t milliseconds)
{
    struct itimerspec when = {.it_value = timespec_of(milliseconds)};

    if (milliseconds == 0)
        return 0;
    if (supervisor->deadline < 0)
        supervisor->deadline = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    if (supervisor->deadline < 0 || timerfd_settime(supervisor->deadline, 0, &when, NULL) < 0)
        return fail_errno("cannot set the timeout");
    return 0;
}

/* If the init has gone, reading the channel says so. */
static void pass_signal(const struct supervision *supervisor, int value)
{
    init_send(&supervisor->sandbox->init, (struct message){.type = MESSAGE_SIGNAL, .value = value});
}

static bool is_nearly_due(const struct supervision *supervisor, struct itimerspec *left)
{
    return supervisor->deadline >= 0 && timerfd_gettime(supervisor->deadline, left) == 0 &&
           !left->it_value.tv_sec && left->it_value.tv_nsec < 100000000;
}

/*
 * Stops along with the command, so that the caller's shell gets the terminal back. The command's
 * children may still run, so a timer wakes us for the deadline.
 */
static int suspend(struct supervision *supervisor)
{
    struct terminal *terminal = &supervisor->streams.terminal;
    struct sigevent wake = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
    bool whole_job = atomic_exchange(&terminal->input.suspend_typed, false);
    struct itimerspec left = {0};
    sigset_t stop, before;
    timer_t timer;

    if (!terminal->interactive && !supervisor->suspend_passed_on)
        return 0;
    supervisor->suspend_passed_on = false;
    if (is_nearly_due(supervisor, &left))
        return 0;
    if (timer_create(CLOCK_MONOTONIC, &wake, &timer) < 0 ||
        timer_settime(timer, 0, &left, NULL) < 0)
        return fail_errno("cannot keep the timeout while suspended");
    terminal_restore(terminal);
    sigemptyset(&stop);
    sigaddset(&stop, SIGTSTP);
    /* Only the user's own key may stop the rest of the caller's job. */
    kill(whole_job ? 0 : getpid(), SIGTSTP);
    pthread_sigmask(SIG_UNBLOCK, &stop, &before);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    timer_delete(timer);
    terminal_refresh(terminal);
    /* A command that was woken now could end before the deadline is seen. */
    if (!is_nearly_due(supervisor, &left))
        pass_signal(supervisor, -SIGCONT);
    return 0;
}

static int kill_command(struct supervision *supervisor)
{
    if (supervisor->killing)
        return 0;
    supervisor->killing = true;
    pass_signal(supervisor, SIGKILL);
    return set_deadline(supervisor, KILL_MILLISECONDS);
}

static int on_signal(struct supervision *supervisor)
{
    struct signalfd_siginfo info;

    if (read(supervisor->command->signals, &info, sizeof(info)) != sizeof(info))
        return 0;
    int number = (int)info.ssi_signo;
    if (number == SIGKILL)
        return kill_command(supervisor);
    if (number == SIGWINCH || number == SIGCONT)
        terminal_refresh(&supervisor->streams.terminal);
    supervisor->suspend_passed_on |= number == SIGTSTP;
    /* What a terminal sends goes to the whole job; the rest are for the command alone. */
    if (number == SIGTERM || number == SIGUSR1 || number == SIGUSR2)
        pass_signal(supervisor, number);
    else if (number != SIGWINCH)
        pass_signal(supervisor, -number);
    return 0;
}

static void end(struct supervision *supervisor, struct result result)
{
    supervisor->result =
        supervisor->timed_out ? (struct result){OUTCOME_TIMEOUT, EXIT_TIMEOUT, 0, 0} : result;
    supervisor->ended = true;
}

static int on_deadline(struct supervision *supervisor)
{
    supervisor->timed_out |= !supervisor->killing;
    if (supervisor->spares && !supervisor->killing)
        return kill_command(supervisor);
    sandbox_stop(supervisor->sandbox);
    end(supervisor, (struct result){OUTCOME_SIGNALED, EXIT_SIGNAL + SIGKILL, SIGKILL, 0});
    return 0;
}

static struct result result_of(const struct supervision *supervisor, int status)
{
    struct result result = {OUTCOME_EXITED, WEXITSTATUS(status), 0, 0};

    if (WIFSIGNALED(status))
        result =
            (struct result){OUTCOME_SIGNALED, EXIT_SIGNAL + WTERMSIG(status), WTERMSIG(status), 0};
    /* A shell whose child was killed passes that on as its own status. */
    if (result.exit_code == EXIT_SIGNAL + SIGKILL && !supervisor->killing &&
        oom_watch_explains(&supervisor->oom, !result.signal))
        result.outcome = OUTCOME_OUT_OF_MEMORY;
    return result;
}

static int on_message(struct supervision *supervisor)
{
    SCOPED(message_release) struct message message = {0};
    struct sandbox *sandbox = supervisor->sandbox;
    int result = init_receive(&sandbox->init, &message);

    /* The kernel may pick the init when memory runs out, as when a tmpfs holds it all. */
    if (result == -EPIPE && oom_watch_explains(&supervisor->oom, true)) {
        sandbox_stop(sandbox);
        end(supervisor, (struct result){OUTCOME_OUT_OF_MEMORY, EXIT_SIGNAL + SIGKILL, SIGKILL, 0});
        return 0;
    }
    TRY(result);
    if (message.type == MESSAGE_ENDED)
        end(supervisor, result_of(supervisor, message.value));
    else if (message.type == MESSAGE_NOT_STARTED && message.value == ENOENT)
        end(supervisor, (struct result){OUTCOME_NOT_FOUND, EXIT_NOT_FOUND, 0, ENOENT});
    else if (message.type == MESSAGE_NOT_STARTED)
        end(supervisor,
            (struct result){OUTCOME_NOT_PERMITTED, EXIT_NOT_PERMITTED, 0, message.value});
    return message.type == MESSAGE_STOPPED ? suspend(supervisor) : 0;
}

static int watch(struct supervision *supervisor)
{
    struct sandbox *sandbox = supervisor->sandbox;
    const struct duty *duty = &supervisor->command->duty;

    while (!supervisor->ended) {
        int rest = kernel_events_rest(&sandbox->events);
        struct pollfd sources[] = {
            {.fd = sandbox->init.channel, .events = POLLIN},
            {.fd = supervisor->deadline, .events = POLLIN},
            {.fd = supervisor->command->signals, .events = POLLIN},
            {.fd = sandbox->events.ring && rest < 0 ? sandbox->binding.ring : -1, .events = POLLIN},
            {.fd = sandbox->network.events, .events = POLLIN},
            {.fd = duty->serve ? duty->fd : -1, .events = POLLIN},
            supervisor->oom.notice,
        };

        if (poll(sources, COUNT(sources), oom_watch_patience(&supervisor->oom, rest)) < 0 &&
            errno != EINTR)
            return fail_errno("cannot wait for the command");
        /* Once the command has ended, it is too late to see what it outlived. */
        if (!sources[0].revents)
            oom_watch_look(&supervisor->oom, sources[6].revents);
        if (sources[3].revents)
            kernel_events_read(&sandbox->events);
        if (sources[4].revents)
            network_relay(&sandbox->network);
        if (sources[5].revents && duty->serve)
            duty->serve(duty->context);
        if (sources[2].revents)
            TRY(on_signal(supervisor));
        if (sources[0].revents)
            TRY(on_message(supervisor));
        if (sources[1].revents && !supervisor->ended)
            TRY(on_deadline(supervisor));
    }
    while (kernel_events_read(&sandbox->events))
        ;
    return 0;
}

static int supervise(struct supervision *supervisor)
{
    TRY(streams_open(&supervisor->streams, supervisor->sandbox, supervisor->command->streams));
    TRY(set_deadline(supervisor, supervisor->timeout));
    sandbox_announce(supervisor->sandbox, "executing");
    TRY(send_command(supervisor));
    return watch(supervisor);
}

static int execute(struct supervision *supervisor, struct result *out)
{
    /* Under runc the init is the runtime's parent's child. gVisor's processes are its own. */
    static const int command_depths[SUBSTRATE_COUNT] = {
        [SUBSTRATE_NATIVE] = 1, [SUBSTRATE_RUNC] = 2};
    struct sandbox *sandbox = supervisor->sandbox;

    oom_watch_open(&supervisor->oom, &sandbox->cgroup, sandbox->init.pid,
                   command_depths[policy_substrate(sandbox->plan->policy)]);
    int result = init_explain_end(&sandbox->init, supervise(supervisor));
    if (result < 0)
        sandbox_stop(sandbox);
    oom_watch_close(&supervisor->oom);
    fd_close(&supervisor->deadline);
    int closed = streams_close(&supervisor->streams, supervisor->command->signals);
    TRY(result);
    TRY(closed);
    sandbox_announce(supervisor->sandbox, "completed");
    *out = supervisor->result;
    return 0;
}

int sandbox_exec(struct sandbox *sandbox, const struct command *command, struct result *out)
{
    return execute(&(struct supervision){.sandbox = sandbox,
                                         .command = command,
                                         .timeout = sandbox->plan->limits.timeout,
                                         .deadline = -1},
                   out);
}

int sandbox_exec_sparing(struct sandbox *sandbox, const struct command *command, uint64_t timeout,
                         struct result *out)
{
    uint64_t limit = sandbox->plan->limits.timeout;

    return execute(
        &(struct supervision){.sandbox = sandbox,
                              .command = command,
                              .timeout = limit && (!timeout || limit < timeout) ? limit : timeout,
                              .deadline = -1,
                              .spares = true},
        out);
}

int sandbox_attend(struct sandbox *sandbox, int fd)
{
    int rest = kernel_events_rest(&sandbox->events);
    struct pollfd sources[] = {
        {.fd = fd, .events = POLLIN},
        {.fd = sandbox->init.channel, .events = POLLIN},
        {.fd = sandbox->events.ring && rest < 0 ? sandbox->binding.ring : -1, .events = POLLIN},
        {.fd = sandbox->network.events, .events = POLLIN},
    };

    if (sandbox->network.started && sandbox->network.events < 0)
        return fail(ENETDOWN, "the sandbox's gateway has ended");
    if (poll(sources, COUNT(sources), rest) < 0 && errno != EINTR)
        return fail_errno("cannot wait for a request");
    /* Between commands a sound init says nothing. */
    if (sources[1].revents)
        return fail(EPIPE, "the sandbox's init has ended");
    if (sources[2].revents)
        kernel_events_read(&sandbox->events);
    if (sources[3].revents)
        network_relay(&sandbox->network);
    return sources[0].revents != 0;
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
