/* What the parts of propose() share. */
#pragma once

#include "author/cover.h"
#include "author/propose.h"

/* Why something that was used gets no rule. */
enum omission {
    OMIT_CREDENTIAL,
    OMIT_METADATA,
    OMIT_BARRED,
    OMIT_UNFIT,
    OMIT_UNREACHED,
    OMIT_SECRET,
    OMISSIONS,
};

struct proposer {
    struct arena *arena;
    const struct observations *observations;
    const struct live_run *run;
    const struct caller *caller;
    struct policy *policy;
    claims given; /* the rules that it had at the start */
    strings omitted[OMISSIONS];
};

int proposer_omit(struct proposer *proposer, enum omission why, const char *target);

/* Adds a rule, unless the policy had one that covers it. The text is null when out of memory. */
int proposer_add(struct proposer *proposer, enum rule_kind kind, const char *text);

/* Whether a name looks made up for one run: it holds a pid, a time, a hash or mktemp's letters. */
bool name_is_temporary(const char *name, size_t length);

int propose_paths(struct proposer *proposer);
int propose_network(struct proposer *proposer);
