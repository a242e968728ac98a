#include "supervisor/foreground.h"

#include <signal.h>
#include <sys/signalfd.h>

#include "supervisor/streams.h"
#include "supervisor/supervisor.h"

#define NEARLY_MILLISECONDS 100

struct foreground {
    struct sandbox *sandbox;
    struct process *process;
    struct streams streams;
    bool suspend_passed_on;
};

static bool is_nearly_due(const struct process *process)
{
    return process->deadline && clock_milliseconds() + NEARLY_MILLISECONDS > process->deadline;
}

static void refresh_terminal(struct foreground *foreground)
{
    struct winsize size;

    if (terminal_refresh(&foreground->streams.terminal, &size))
        sandbox_resize(foreground->sandbox, foreground->process->id, size);
}

/*
 * Stops along with the command, so that the caller's shell gets the terminal back. The command's
 * children may still run, so a timer wakes us for the deadline.
 */
static int suspend(struct foreground *foreground)
{
    struct terminal *terminal = &foreground->streams.terminal;
    const struct process *process = foreground->process;
    struct sigevent wake = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGCONT};
    struct itimerspec due = {.it_value = timespec_of(process->deadline)};
    bool whole_job = atomic_exchange(&terminal->input.suspend_typed, false);
    sigset_t stop, before;
    timer_t timer;

    if (!terminal->interactive && !foreground->suspend_passed_on)
        return 0;
    foreground->suspend_passed_on = false;
    if (is_nearly_due(process))
        return 0;
    if (timer_create(CLOCK_MONOTONIC, &wake, &timer) < 0 ||
        timer_settime(timer, TIMER_ABSTIME, &due, NULL) < 0)
        return fail_errno("cannot keep the timeout while suspended");
    terminal_restore(terminal);
    sigemptyset(&stop);
    sigaddset(&stop, SIGTSTP);
    /* Only the user's own key may stop the rest of the caller's job. */
    kill(whole_job ? 0 : getpid(), SIGTSTP);
    pthread_sigmask(SIG_UNBLOCK, &stop, &before);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    timer_delete(timer);
    refresh_terminal(foreground);
    /* A command that was woken now could end before the deadline is seen. */
    if (!is_nearly_due(process))
        sandbox_signal(foreground->sandbox, process->id, -SIGCONT);
    return 0;
}

CALLBACK(on_signal)
{
    struct foreground *foreground = context;
    struct signalfd_siginfo info;

    if (read(fd, &info, sizeof(info)) != sizeof(info))
        return;
    int number = (int)info.ssi_signo;
    if (number == SIGWINCH || number == SIGCONT)
        refresh_terminal(foreground);
    foreground->suspend_passed_on |= number == SIGTSTP;
    if (number == SIGTSTP || number == SIGCONT)
        sandbox_signal(foreground->sandbox, foreground->process->id, -number);
    else if (number != SIGWINCH)
        process_signal(foreground->process, number);
}

static int attend(struct supervisor *supervisor, struct foreground *foreground,
                  struct command *command, int signals)
{
    SCOPED(loop_event_free) loop_event *signalled = NULL;

    command->foreground = true;
    TRY(streams_open(&foreground->streams, supervisor->sandbox.plan->traits, command));
    supervisor->terminal = &foreground->streams.terminal;
    TRY(loop_watch(supervisor->loop, signals, on_signal, foreground, &signalled));
    TRY(process_start(supervisor, command, 0, &foreground->process));
    streams_handed_over(command);
    while (!foreground->process->ended && !supervisor->ending) {
        supervisor_step(supervisor);
        if (foreground->process->stopped && !foreground->process->ended)
            TRY(suspend(foreground));
        foreground->process->stopped = false;
    }
    return 0;
}

int foreground_run(struct supervisor *supervisor, struct command command, int signals,
                   struct result *out)
{
    struct foreground foreground = {.sandbox = &supervisor->sandbox};
    SCOPED(process_release) struct process *process = NULL;
    int result = attend(supervisor, &foreground, &command, signals);

    process = foreground.process;
    if (result < 0)
        processes_fail(supervisor, result);
    /* The init may still be passing on a terminal's output, which stopping it would cut off. */
    while (supervisor->running && !supervisor->ending) {
        LIST_EACH (other, &supervisor->processes)
            process_signal(other, SIGKILL);
        supervisor_step(supervisor);
    }
    supervisor_stop(supervisor);
    streams_handed_over(&command);
    supervisor->terminal = NULL;
    int closed = streams_close(&foreground.streams, signals);
    TRY(process ? process_result(process, NULL) : result);
    *out = process->result;
    return closed;
}
