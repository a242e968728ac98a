/*
 * Resolved rules as bytes, for another process to compile. Each is a struct rule_head, its path,
 * and its pattern if it has one. Both end with a NUL. Only what the compiler reads is carried.
 */
#pragma once

#include "policy/compile/path_rule.h"

#define RULE_BYTES_MAX (2 << 20)

struct rule_head {
    uint16_t rule;
    uint8_t effects, place, has_pattern, unused;
};

/* More than RULE_BYTES_MAX is -E2BIG. */
int rules_to_bytes(struct arena *arena, const path_rules *rules, struct blob *out);

/* The rules point into `bytes`, which anyone may have written. */
int rules_from_bytes(struct arena *arena, struct blob bytes, path_rules *out);
