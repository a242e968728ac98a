/* Turns what a run used into a few rules that allow it. */
#pragma once

#include "author/observations.h"
#include "plan/plan.h"

/* A folder that a live run could see. Only the parts of it that were used are granted. */
struct scope {
    const char *path;
    bool writable;
};

/* What is known of a live run beside its events. It is all zero for an audit file. */
struct live_run {
    VEC(struct scope) scopes;
    bool watched;             /* BPF-LSM reported what it did to files */
    bool project;             /* the caller's folder is one of the scopes */
    strings entries;          /* what that held at the start, but for symlinks */
    strings credentials;      /* what was hidden from it */
    const struct plan *given; /* what the policy allows without anything learned */
};

/* Adds rules to `policy`, and to `notes` what was used and is not proposed. */
int propose(const struct observations *observations, const struct live_run *run,
            const struct caller *caller, struct policy *policy, strings *notes);
