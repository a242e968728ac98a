/*
 * Under --ask, what no rule decides waits here for the sandbox's user. A question goes to the
 * supervisor as an event, and stays open after its askers have left: a client may give up sooner
 * than a person answers, and the answer then holds for its next attempt.
 */
#pragma once

#include "gateway/gateway.h"
#include "netrules/topic.h"

enum approval {
    APPROVAL_NONE, /* nobody was asked, or the rules have changed to decide it */
    APPROVAL_GIVEN,
    APPROVAL_DENIED,
    APPROVAL_UNANSWERED,
    APPROVAL_TOO_MANY,
};

/* A lookup, connection or request that may have to wait. It starts out zeroed. */
struct asker {
    LIST_ENTRY(asker) link;
    struct open_question *question; /* null unless it waits */
    loop_event *wakeup;
    enum approval outcome;
    uint64_t doubted_from; /* the time from which its client may have gone unnoticed; or 0 */
};

/* `patience` is how many milliseconds a question stays open. With 0 none is ever asked. */
int approvals_open(struct gateway *gateway, uint64_t patience);

bool approval_is_possible(const struct gateway *gateway, const struct topic *topic);

/*
 * Whether the asker has to wait. If so, call again once `wakeup` has been woken. Afterwards
 * `asker->outcome` says what came of it. `target` is the topic as events show it.
 */
bool approval_awaits(struct gateway *gateway, const struct topic *topic, const char *target,
                     struct asker *asker, loop_event *wakeup);

/* For an asker that sent a datagram, whose client gives no sign when it stops waiting. */
void asker_doubt_soon(struct asker *asker);

/* For an asker whose client has gone. If it was waiting, that is reported as a denial. */
void asker_leave(struct asker *asker);

/* Stops it waiting, where something else takes its place or reports its end. */
void asker_cancel(struct asker *asker);

/* Says in a refusal by default why the user did not overrule it. */
struct ruling approval_explain(enum approval outcome, struct ruling ruling);

/* It is -ESRCH for a question that is no longer open. */
int approval_answer(struct gateway *gateway, uint64_t number, bool allows);

/* Closes the questions that the present rules decide. */
void approvals_review(struct gateway *gateway);

/* Closes them all, as unanswered. */
void approvals_close(struct gateway *gateway);
