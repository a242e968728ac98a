/* Signals, as events of the loop. */
#pragma once

#include "ipc/loop.h"

/* `callback` reads one signalfd_siginfo: SIGCHLD, SIGTERM, SIGINT or SIGHUP. */
int signals_catch(struct event_base *loop, event_callback_fn callback, void *context);
