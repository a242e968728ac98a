/* The event loop, which is libevent, and the lists that go with it. */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>
#include <fcntl.h>
#include <sys/queue.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/exit_codes.h"
#include "base/fd.h"
#include "base/text.h"

/* What the loop waits for: a descriptor, a timer, or both. */
typedef struct event loop_event;

#define CALLBACK(name)                                                                             \
    static void name(__attribute__((unused)) evutil_socket_t fd,                                   \
                     __attribute__((unused)) short what, void *context)

/* For a timer that only ends a wait. */
static inline void loop_wake(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what, (void)context;
}

/* For libevent's fatal errors, which it has already logged. */
static inline void loop_give_up(int error)
{
    (void)error;
    _exit(EXIT_REFUSED);
}

/* Timers are precise. With `polls` it has no state in the kernel, and can wait for any file. */
static inline int loop_open(bool polls, struct event_base **out)
{
    struct event_config *config = event_config_new();

    NEED(config);
    event_set_fatal_callback(loop_give_up);
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV |
                                      EVENT_BASE_FLAG_PRECISE_TIMER |
                                      EVENT_BASE_FLAG_NO_CACHE_TIME);
    *out = polls && event_config_avoid_method(config, "epoll") < 0
               ? NULL
               : event_base_new_with_config(config);
    event_config_free(config);
    return *out ? 0 : fail_errno("cannot make an event loop");
}

static inline void loop_close(struct event_base **loop)
{
    if (*loop)
        event_base_free(TAKE(*loop));
}

static inline void loop_event_free(loop_event **event)
{
    if (*event)
        event_free(TAKE(*event));
}

static inline int loop_event_arm(loop_event *event)
{
    return event_add(event, NULL) < 0 ? fail_errno("cannot watch a descriptor") : 0;
}

/* Runs `callback` whenever `fd` is readable. */
static inline int loop_watch(struct event_base *loop, int fd, event_callback_fn callback,
                             void *context, loop_event **out)
{
    NEED(*out = event_new(loop, fd, EV_READ | EV_PERSIST, callback, context));
    return loop_event_arm(*out);
}

/*
 * Makes a pipe whose end at `ours` does not block, and an event for it that fires once when armed.
 */
static inline int loop_pipe(struct event_base *loop, bool we_write, event_callback_fn callback,
                            void *context, int *ours, int *theirs, loop_event **out)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno("cannot make a pipe");
    *ours = ends[we_write];
    *theirs = ends[!we_write];
    if (fcntl(*ours, F_SETFL, O_NONBLOCK) < 0)
        return fail_errno("cannot set up a pipe");
    NEED(*out = event_new(loop, *ours, we_write ? EV_WRITE : EV_READ, callback, context));
    return 0;
}

/* A lost timer could let a command run past its deadline, so this exits, which ends the sandbox. */
static inline void timer_set(loop_event *timer, uint64_t milliseconds)
{
    struct timeval wait = timeval_of(milliseconds);

    if (event_add(timer, &wait) < 0) {
        say("cannot set a timer: out of memory");
        _exit(EXIT_REFUSED);
    }
}

/* Goes through a TAILQ whose link is called `siblings`. The body may remove the item. */
#define LIST_EACH(item, list)                                                                      \
    for (__typeof__(&*TAILQ_FIRST(list)) item = TAILQ_FIRST(list), item##_next;                    \
         item && (item##_next = TAILQ_NEXT(item, siblings), true); item = item##_next)
