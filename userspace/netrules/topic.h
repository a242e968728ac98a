/* What a sandbox's user can be asked about under --ask, and what must never be put to them. */
#pragma once

#include "netrules/remedy.h"

#define QUESTIONS_MAX 8 /* that wait at one time, in one sandbox */

enum topic_kind {
    TOPIC_LOOKUP,
    TOPIC_CONNECTION,
    TOPIC_REQUEST,
};

struct topic {
    enum topic_kind kind;
    const char *name;          /* null where the sandbox gave an address */
    struct bly_destination to; /* but for a lookup; with a name, its address is not used */
    bool tls;                  /* these three are only a request's */
    const char *method, *path;
};

/* Whether no rule decides it, and it is something that an approval may open. */
bool topic_is_undecided(const struct egress *egress, const struct topic *topic);

bool topic_is_allowed(const struct egress *egress, const struct topic *topic);

/* The operation under which events report it. */
const char *topic_operation(const struct topic *topic);

/* Writes the narrowest allow rule that decides it. It fails if no rule can be written. */
int topic_write_rule(const struct egress *egress, const struct topic *topic,
                     char rule[REMEDY_SIZE]);

/* Checks that `rule` is an allow rule, and needs no escape on a terminal or in a policy file. */
int topic_check_rule(const char *rule);
