#include "ipc/signals.h"

#include <signal.h>
#include <sys/signalfd.h>

int signals_catch(struct event_base *loop, event_callback_fn callback, void *context)
{
    static const int caught[] = {SIGCHLD, SIGTERM, SIGINT, SIGHUP};
    sigset_t signals;
    loop_event *watch;

    sigemptyset(&signals);
    ARRAY_EACH (number, caught) {
        signal(*number, SIG_DFL);
        sigaddset(&signals, *number);
    }
    signal(SIGPIPE, SIG_IGN);
    int fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (fd < 0 || sigprocmask(SIG_BLOCK, &signals, NULL) < 0)
        return fail_errno("cannot catch signals");
    return loop_watch(loop, fd, callback, context, &watch);
}
