/* Decides whether one rule subsumes another. Where that cannot be shown, the answer is no. */
#pragma once

#include "base/caller.h"
#include "netrules/address.h"
#include "netrules/url.h"
#include "policy/policy.h"

/* A rule, parsed and resolved for comparison. */
struct claim {
    const struct rule *rule;
    /* A Bloom filter of its trigrams. A rule can span only a rule that has all of its bits. */
    uint64_t marks[8];
    /* A file or exec rule. */
    const char *path;    /* where it leads, up to any wildcard; null for a name not on PATH */
    const char *pattern; /* the rest, or null */
    mode_t type;         /* of what is at `path`, or 0 */
    bool floats;         /* a restriction that applies in every grant */
    bool by_name;        /* a program that PATH finds */
    bool private;        /* it means the sandbox's own folder, and not the host's */
    /* A net rule. */
    bool names_host;
    struct host_rule host;
    struct address_rule address;
};

typedef VEC(struct claim) claims;

/* Reads each rule. The system's programs count as an exec rule where they may run. */
int claims_read(const struct policy *policy, const struct caller *caller, claims *out);

/* Whether all that `narrow` names is named by `wide`, whatever each does to it. */
bool claim_spans(const struct claim *wide, const struct claim *narrow);

/* Whether `narrow` adds nothing beside `wide`. */
bool claim_covers(const struct claim *wide, const struct claim *narrow);

/* Whether some name matches both of these host rules. */
bool claims_share_name(const struct claim *left, const struct claim *right);

/* Where the first program of that name on PATH really is, or null. */
int program_locate(struct arena *arena, const char *name, const char **out);
