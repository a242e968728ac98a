/* What callers ask of a sandbox and what comes of it, as lines for the agent's audit log. */
#pragma once

#include "supervisor/state.h"

struct logged_request {
    json_t *asker; /* the members that name the caller; or null */
    const char *operation;
    const char *target; /* null for the sandbox itself */
    json_t *details;    /* further members, which are taken over; or null */
};

/* A failure's cause is the latest error, which stays as it is. */
void request_log(const struct supervisor *supervisor, struct logged_request request, int result);

/* The same for a request as it came. No member that can hold a secret's value is copied. */
void request_log_message(const struct supervisor *supervisor, json_t *asker, const json_t *message,
                         int result);
