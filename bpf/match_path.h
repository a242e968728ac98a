/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/*
 * The path matcher. It is fed a path from the root down, sixteen bytes of a name at a time, and
 * steps two machines: a tree of the rules without wildcards, and an automaton of the patterns.
 */
#pragma once

#include "lookup.h"

struct bly_match {
    struct bly_table table;
    __u32 at;              /* position in the tree; 0 once the path has left it */
    __u32 last;            /* the deepest node reached, whose rules cover the path */
    __u16 state;           /* of the pattern automaton */
    __u16 broken;          /* too deep, or a table could not be read: nothing is allowed */
    struct bly_node found; /* the patterns matched so far; after bly_finish(), all that holds */
};

/* Part of a name, padded with NULs. */
union bly_chunk {
    __u64 word[2];
    __u8 byte[BLY_CHUNK];
};

BLY_INLINE void bly_start(struct bly_match *match)
{
    match->at = match->last = BLY_ROOT_NODE;
    match->state = match->table.layout.rows ? BLY_STATE_START : BLY_STATE_DEAD;
    match->broken = 0;
    match->found = (struct bly_node){0};
}

/* Once settled, no further name can change the verdict. */
BLY_INLINE bool bly_settled(const struct bly_match *match)
{
    return match->at == 0 && match->state == BLY_STATE_DEAD;
}

BLY_FUNCTION __u32 bly_column(struct bly_match *match, __u32 column)
{
    if (!match)
        return 0;
    const union bly_page *row = bly_page(&match->table, match->table.layout.rows + match->state);

    if (row)
        return row->next[column & 0xff];
    match->broken = 1;
    return 0;
}

/* Adds the rules of the node in a cell to those found, and its flags too if `exact`. */
BLY_FUNCTION int bly_gather(struct bly_match *match, __u32 index, int exact)
{
    if (!match)
        return 0;
    const union bly_cell *cell = bly_cell(&match->table, index);
    if (!cell) {
        match->broken = 1;
        return 0;
    }
    for (int effect = 0; effect < BLY_EFFECTS; effect++)
        if (!match->found.rule[effect])
            match->found.rule[effect] = cell->node.rule[effect];
    match->found.flags |= exact ? cell->node.flags : cell->node.flags & BLY_NODE_GRANTED;
    if (exact && cell->node.guard)
        match->found.guard = cell->node.guard;
    return 0;
}

BLY_INLINE void bly_step_patterns(struct bly_match *match, const union bly_chunk *chunk, int last)
{
    for (int i = 0; i < BLY_CHUNK && chunk->byte[i] && match->state != BLY_STATE_DEAD; i++)
        match->state = bly_column(match, chunk->byte[i]);
    if (last && match->state != BLY_STATE_DEAD) {
        __u16 node = bly_column(match, BLY_COLUMN_NODE);

        match->state = bly_column(match, '/');
        if (node)
            bly_gather(match, match->table.layout.row_nodes + node, 0);
    }
}

/* Feeds one chunk of a name; `last` says that the name ends with it. */
BLY_FUNCTION int bly_step(struct bly_match *match, const union bly_chunk *chunk, int last)
{
    if (!match || !chunk)
        return 0;
    if (match->at) {
        __u32 scope = last ? match->at : match->at | BLY_SCOPE_MORE;

        match->at = bly_lookup(&match->table, chunk->word[0], chunk->word[1], scope);
        if (match->at == BLY_BROKEN)
            match->broken = 1;
        else if (match->at && last)
            match->last = match->at;
    }
    if (match->state != BLY_STATE_DEAD)
        bly_step_patterns(match, chunk, last);
    return 0;
}

/* Ends the path. `found` then holds its rules, and what the tree has below it. */
BLY_INLINE void bly_finish(struct bly_match *match)
{
    bly_gather(match, match->table.layout.nodes + match->last, match->at != 0);
}

BLY_INLINE __u16 bly_restriction(const struct bly_node *found, int anywhere, int granted)
{
    if (found->rule[anywhere] || !(found->flags & BLY_NODE_GRANTED))
        return found->rule[anywhere];
    return found->rule[granted];
}

/* The precedence rule: deny beats readonly, which beats allow; what nothing allows is denied. */
BLY_INLINE struct bly_verdict bly_decide(const struct bly_match *match, enum bly_effect wanted)
{
    const struct bly_node *found = &match->found;
    __u16 rule = bly_restriction(found, BLY_DENY, BLY_DENY_GRANTED);

    if (match->broken)
        return bly_deny(BLY_RULE_TOO_DEEP);
    if (!rule && wanted == BLY_WRITE)
        rule = bly_restriction(found, BLY_READONLY, BLY_READONLY_GRANTED);
    if (rule)
        return bly_deny(rule);
    /* What clang knows of these would let it index in ways that the verifier cannot follow. */
    __u64 index = wanted;
    __asm__("" : "+r"(found), "+r"(index));
    rule = found->rule[index & (BLY_EFFECTS - 1)];
    if (rule)
        return bly_allow(rule);
    if (wanted == BLY_READ && (found->flags & BLY_NODE_PASSAGE))
        return bly_allow(BLY_RULE_PASSAGE);
    return bly_deny(BLY_RULE_DEFAULT);
}

/* What a rename or link needs to know about each of its two writable ends. */
struct bly_end {
    __u16 state;         /* two folders in one state give the same answers for all below them */
    __u16 guard;         /* a rule without wildcards that restricts something below */
    __u16 pattern_guard; /* a restricting pattern that this path has begun to match */
    __u8 runs;           /* it may run, or load as code */
    __u8 exec_below;
};

BLY_INLINE struct bly_end bly_end_of(struct bly_match *match)
{
    struct bly_end end = {
        .state = match->state,
        .guard = match->found.guard,
        .runs = match->found.rule[BLY_MAP] != 0,
        .exec_below = (match->found.flags & BLY_NODE_EXEC_BELOW) != 0,
    };

    if (match->state != BLY_STATE_DEAD) {
        __u32 index = match->table.layout.row_nodes + bly_column(match, BLY_COLUMN_NODE);
        const union bly_cell *cell = bly_cell(&match->table, index);

        end.pattern_guard = cell ? cell->node.guard : BLY_RULE_TOO_DEEP;
    }
    return end;
}

/*
 * Whether giving a file or folder a new name gains no access, for it or anything below it.
 * BLY_RULE_NO_GAIN means that a copy would be allowed.
 */
BLY_INLINE struct bly_verdict bly_decide_move(struct bly_end from, struct bly_end to, bool folder)
{
    /* Whatever lands above a protected name could bring that name along, or link to it. */
    if (to.guard || from.guard)
        return bly_deny(from.guard ? from.guard : to.guard);
    if (folder && from.state != to.state) {
        if (from.pattern_guard || to.pattern_guard)
            return bly_deny(from.pattern_guard ? from.pattern_guard : to.pattern_guard);
        return bly_deny(BLY_RULE_NO_GAIN);
    }
    if (!from.runs && (to.runs || (folder && to.exec_below)))
        return bly_deny(BLY_RULE_NO_GAIN);
    return bly_allow(BLY_RULE_NONE);
}
