/* Compiles path patterns into one deterministic automaton over the bytes of a path. */
#pragma once

#include "policy/compile/path_rule.h"

struct automaton {
    VEC(union bly_page) rows; /* none when no rule has a pattern */
    VEC(struct bly_node) nodes;
    struct bly_sieve sieve;
};

/* Takes the rules that have a pattern. More than BLY_STATES_MAX states is -E2BIG. */
int automaton_build(struct arena *arena, const path_rules *rules, struct automaton *out);
