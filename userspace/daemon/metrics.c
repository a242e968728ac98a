#include "daemon/metrics.h"

#include "base/event.h"
#include "base/json.h"
#include "base/text.h"
#include "supervisor/process.h"

_Static_assert(METRICS_KINDS == EVENT_LIFECYCLE && METRICS_VERDICTS == VERDICT_WOULD_DENY + 1,
               "every kind but the lifecycle has a count for every verdict");

_Static_assert(METRICS_OUTCOMES == OUTCOME_NOT_FOUND + 1, "every outcome has a count");

const uint64_t histogram_bounds[METRICS_BUCKETS] = {250,    500,     1000,    2500,    5000,
                                                    10000,  25000,   50000,   100000,  250000,
                                                    500000, 1000000, 2500000, 10000000};

void histogram_observe(struct histogram *histogram, uint64_t microseconds)
{
    for (int i = 0; i < METRICS_BUCKETS; i++)
        histogram->buckets[i] += microseconds <= histogram_bounds[i];
    histogram->count++;
    histogram->microseconds += microseconds;
}

struct policy_counts *metrics_of(struct metrics *metrics, const char *policy)
{
    struct policy_counts *counts = metrics->policies, *last = counts + METRICS_POLICIES_MAX;

    while (counts < last && *counts->name && !text_is(counts->name, policy))
        counts++;
    if (!*counts->name)
        snprintf(counts->name, sizeof(counts->name), "%s", counts < last ? policy : "(other)");
    return counts;
}

void metrics_count_event(struct metrics *metrics, const char *policy, const json_t *event,
                         const char *state)
{
    const char *kind_name = json_member(event, "kind") ?: "";
    const char *verdict_text = json_member(event, "verdict") ?: "";
    struct policy_counts *counts = metrics_of(metrics, policy);

    counts->commands += state && text_is(state, "executing");
    counts->errors += state && text_is(state, "error");
    counts->secret_uses += text_is(kind_name, "secret") && text_is(verdict_text, "allow");
    for (int kind = 0; kind < METRICS_KINDS; kind++)
        for (int verdict = 0; verdict < METRICS_VERDICTS; verdict++)
            counts->verdicts[kind][verdict] += text_is(kind_name, event_kind_name(kind)) &&
                                               text_is(verdict_text, verdict_name(verdict));
}

void metrics_count_outcome(struct metrics *metrics, const char *policy, const char *outcome)
{
    for (int known = 0; outcome && known < METRICS_OUTCOMES; known++)
        metrics_of(metrics, policy)->outcomes[known] += text_is(outcome, outcome_name(known));
}
