/* What the text of a file or exec rule means, before any filesystem is consulted. */
#pragma once

#include "policy/policy.h"

struct rule_text {
    const char *start;   /* up to the name that has the first wildcard */
    const char *pattern; /* the rest, or null where that adds nothing */
    bool floats;         /* a restriction that starts with a double star, so with no folder */
};

/* Whether PATH is searched for it. */
bool is_program_name(const struct rule *rule);

/* For a rule that is not a program's name. */
int rule_text_split(struct arena *arena, const struct rule *rule, struct rule_text *out);
