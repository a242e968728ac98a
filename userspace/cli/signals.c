#include "cli/signals.h"

#include <signal.h>
#include <sys/signalfd.h>

#include "base/fd.h"

static void add_unless_ignored(sigset_t *signals, int number)
{
    struct sigaction current;

    /* What nohup has us ignore stays ignored. */
    if (sigaction(number, NULL, &current) == 0 && current.sa_handler != SIG_IGN)
        sigaddset(signals, number);
}

int signals_pass_on(bool job_control)
{
    static const int always[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    static const int of_jobs[] = {SIGTSTP, SIGCONT, SIGWINCH};
    sigset_t signals;

    sigemptyset(&signals);
    ARRAY_EACH (number, always)
        add_unless_ignored(&signals, *number);
    for (size_t i = 0; job_control && i < COUNT(of_jobs); i++)
        add_unless_ignored(&signals, of_jobs[i]);
    SCOPED_FD fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (fd < 0 || sigprocmask(SIG_BLOCK, &signals, NULL) < 0)
        return fail_errno("cannot catch signals");
    return fd_take(&fd);
}
