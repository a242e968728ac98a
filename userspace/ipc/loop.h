/* libevent and lists, as the agent's processes use them. */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>
#include <sys/queue.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/exit_codes.h"
#include "base/fd.h"
#include "base/text.h"

/* libevent's opaque type has the same tag as our own events, so it goes by this name here. */
typedef struct event loop_event;

#define CALLBACK(name)                                                                             \
    static void name(__attribute__((unused)) evutil_socket_t fd,                                   \
                     __attribute__((unused)) short what, void *context)

static inline void loop_event_free(loop_event **sleeper)
{
    if (*sleeper)
        event_free(TAKE(*sleeper));
}

static inline int loop_event_arm(loop_event *sleeper)
{
    return event_add(sleeper, NULL) < 0 ? fail_errno("cannot watch a descriptor") : 0;
}

/* Runs `callback` whenever `fd` is readable. */
static inline int loop_watch(struct event_base *loop, int fd, event_callback_fn callback,
                             void *context, loop_event **out)
{
    NEED(*out = event_new(loop, fd, EV_READ | EV_PERSIST, callback, context));
    return loop_event_arm(*out);
}

/* A process that ends leaves nothing unconfined, and one that has lost a deadline might. */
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
