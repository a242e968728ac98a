/* The agent's counts. */
#pragma once

#include <jansson.h>

#include "api/api.h"
#include "base/error.h"

#define METRICS_POLICIES_MAX 64 /* further names share the label "(other)" */
#define METRICS_KINDS 7
#define METRICS_VERDICTS 3
#define METRICS_OUTCOMES 7
#define METRICS_BUCKETS 14

struct histogram {
    uint64_t buckets[METRICS_BUCKETS], count, microseconds;
};

struct policy_counts {
    char name[API_POLICY_NAME_SIZE];
    uint64_t verdicts[METRICS_KINDS][METRICS_VERDICTS];
    uint64_t hits, misses, failed_starts, commands, errors, bytes_out, secret_uses;
    uint64_t outcomes[METRICS_OUTCOMES], cpu_microseconds, oom_kills;
};

struct metrics {
    struct histogram starts, claims;
    struct policy_counts policies[METRICS_POLICIES_MAX + 1];
    uint64_t lost_in_sandboxes, lost_to_watchers;
    uint64_t unclean_ends, refused_rights, refused_quota, refused_keys;
};

extern const uint64_t histogram_bounds[METRICS_BUCKETS]; /* microseconds */

void histogram_observe(struct histogram *histogram, uint64_t microseconds);
struct policy_counts *metrics_of(struct metrics *metrics, const char *policy);

/* `state` is the one that the event announces, or null. */
void metrics_count_event(struct metrics *metrics, const char *policy, const json_t *event,
                         const char *state);

/* `outcome` may be null. */
void metrics_count_outcome(struct metrics *metrics, const char *policy, const char *outcome);
