/* Answers questions from the same tables, through the same matchers, as the kernel and gateway. */
#pragma once

#include "base/event.h"
#include "plan/plan.h"

struct oracle {
    const struct policy *policy; /* with its baseline */
    const struct caller *caller;
    struct plan plan; /* made for the first question that needs it */
};

struct policy_answer {
    bool allowed;
    const char *target, *rule;
    const char *remedy; /* null if it is allowed */
    strings secrets;    /* those that a request may carry */
};

int oracle_ask(struct oracle *oracle, const struct question *question, struct policy_answer *out);

static inline const char *answer_verdict(const struct policy_answer *answer)
{
    return verdict_name(answer->allowed ? VERDICT_ALLOW : VERDICT_DENY);
}

/* Null when out of memory. */
json_t *answer_to_json(const struct question *question, const struct policy_answer *answer);
