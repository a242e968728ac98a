/* Sends events to the supervisor. A slow reader loses events and delays no traffic. */
#pragma once

#include "base/event.h"
#include "gateway/gateway.h"
#include "netrules/remedy.h"

#define TARGET_SIZE 1024

/* Why something did not go through: a rule refused it, or it was allowed and then failed. */
struct refusal {
    int status; /* for an HTTP client */
    bool denied;
    bool unless_http; /* it is not reported yet, as plain HTTP could still go through */
    char error[384];
    char rule[512];
    char remedy[REMEDY_SIZE];
};

/* `wanted` is the allow rule that is the remedy, where the ruling names no other. */
void refusal_deny(struct refusal *refusal, struct ruling ruling, const char *wanted,
                  const char *format, ...) PRINTF(4, 5);
void refusal_fail(struct refusal *refusal, int status, const char *rule, const char *format, ...)
    PRINTF(4, 5);
void refusal_over_budget(struct refusal *refusal, const struct gateway *gateway);
void refusal_over_limit(struct refusal *refusal, const char *what, int limit);

/* Takes over `fd`, the pipe to the supervisor. */
int report_open(struct gateway *gateway, int fd);

/* Sends what is held back for a batch, as far as the pipe has room. */
void report_flush(struct gateway *gateway);

/* Waits until the supervisor has every event. */
void report_close(struct gateway *gateway);

void report_event(struct gateway *gateway, struct audit_event *event);
void report_allowed(struct gateway *gateway, enum event_kind kind, const char *operation,
                    const char *target, const char *rule);
void report_excused(struct gateway *gateway, enum event_kind kind, const char *operation,
                    const char *target, struct ruling ruling);
void report_refusal(struct gateway *gateway, enum event_kind kind, const char *operation,
                    const char *target, const struct refusal *refusal);
