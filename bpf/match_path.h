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
    __u16 rests;           /* in this state, a name that passes the sieve changes nothing */
    struct bly_node found; /* the patterns matched so far; after bly_finish(), all that holds */
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a word's first byte is its lowest");

/* Part of a name, padded with NULs. */
union bly_chunk {
    __u64 word[2];
    __u8 byte[BLY_CHUNK];
};

/* Begins a path. Returns the table's sieve, or null if no name matters to the automaton. */
BLY_INLINE const struct bly_sieve *bly_start(struct bly_match *match)
{
    match->at = match->last = BLY_ROOT_NODE;
    match->state = BLY_STATE_DEAD;
    match->rests = BLY_STATE_RESTS;
    match->broken = 0;
    match->found = (struct bly_node){0};
    if (!match->table.layout.rows)
        return 0;
    const union bly_cell *cell = bly_cell(&match->table, match->table.layout.row_nodes - 1);
    if (!cell) {
        match->broken = 1;
        return 0;
    }
    match->state = BLY_STATE_START;
    match->rests = cell->sieve.start_rests;
    return &cell->sieve;
}

BLY_INLINE bool bly_sieve_holds(const struct bly_sieve *sieve, __u64 first, __u64 last)
{
    return (sieve->first & bly_sieve_bit(first)) || (sieve->last & bly_sieve_bit(last));
}

/* Whether the automaton has to read a name, which the sieve has `held` or not. */
BLY_INLINE bool bly_spells(const struct bly_match *match, bool held)
{
    return !match->rests || (held && match->state != BLY_STATE_DEAD);
}

/*
 * Comes before each further name. True if neither it nor any later one can change the verdict.
 * `held` says that the sieve may hold one of them.
 */
BLY_INLINE bool bly_settles(struct bly_match *match, bool held)
{
    if (match->at & BLY_NODE_LEAF)
        match->at = 0;
    return match->at == 0 && !bly_spells(match, held);
}

BLY_INLINE const union bly_page *bly_row(struct bly_match *match, bly_book book, __u32 state)
{
    const union bly_page *row = bly_page(book, match->table.layout.rows + state);

    if (!row)
        match->broken = 1;
    return row;
}

/* Of four rules, takes those that `found` lacks. Mostly it has none. */
BLY_INLINE void bly_fill_blanks(__u16 *found, const __u16 *rules)
{
    typedef __u64 __attribute__((may_alias)) four_rules;

    if (*(four_rules *)found == 0) {
        *(four_rules *)found = *(const four_rules *)rules;
        return;
    }
    for (int i = 0; i < 4; i++)
        if (!found[i])
            found[i] = rules[i];
}

_Static_assert(BLY_EFFECTS == 8, "a node's rules are two words");

/* Adds the rules of the node in a cell to those found, and its flags too if `exact`. */
BLY_INLINE void bly_gather(struct bly_match *match, __u32 index, int exact)
{
    const union bly_cell *cell = bly_cell(&match->table, index);
    if (!cell) {
        match->broken = 1;
        return;
    }
    bly_fill_blanks(match->found.rule, cell->node.rule);
    bly_fill_blanks(match->found.rule + 4, cell->node.rule + 4);
    match->found.flags |= exact ? cell->node.flags : cell->node.flags & BLY_NODE_GRANTED;
    if (exact && cell->node.guard)
        match->found.guard = cell->node.guard;
}

BLY_FUNCTION int bly_step_patterns(struct bly_match *match, __u64 low, __u64 high, int last)
{
    if (!match)
        return 0;
    bly_book book = bly_open(&match->table);
    const union bly_page *row = bly_row(match, book, match->state);
    __u32 column = match->state;

    for (int i = 0; i < BLY_CHUNK && row && (low & 0xff) && !(column & BLY_STATE_IDLE); i++) {
        column = row->next[low & 0xff];
        low = low >> 8 | high << 56;
        high >>= 8;
        row = bly_row(match, book, column & ~BLY_STATE_IDLE);
    }
    if (!row)
        return 0;
    column = last ? row->next['/'] : column & ~BLY_STATE_IDLE;
    match->state = column & ~BLY_STATE_RESTS;
    match->rests = column & BLY_STATE_RESTS;
    if (last && row->next[BLY_COLUMN_NODE])
        bly_gather(match, match->table.layout.row_nodes + row->next[BLY_COLUMN_NODE], 0);
    return 0;
}

/* Feeds the two words of one chunk of a name; `last` says that the name ends with it. */
BLY_INLINE void bly_step(struct bly_match *match, __u64 low, __u64 high, int last, bool held)
{
    if (match->at) {
        __u32 scope = last ? match->at : match->at | BLY_SCOPE_MORE;

        match->at = bly_find(&match->table, low, high, scope);
        if (match->at == BLY_BROKEN)
            match->broken = 1;
        else if (match->at && last)
            match->last = match->at & ~BLY_NODE_LEAF;
    }
    if (bly_spells(match, held))
        bly_step_patterns(match, low, high, last);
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

BLY_INLINE __u16 bly_granting_rule(const struct bly_node *found, enum bly_effect wanted)
{
    __u64 index = wanted;

    /* What clang knows of these would let it index in ways that the verifier cannot follow. */
    __asm__("" : "+r"(found), "+r"(index));
    return found->rule[index & (BLY_EFFECTS - 1)];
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
    rule = bly_granting_rule(found, wanted);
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

BLY_FUNCTION int bly_end_of(struct bly_match *match, struct bly_end *end)
{
    if (!match || !end)
        return 0;
    end->state = match->state;
    end->guard = match->found.guard;
    end->pattern_guard = BLY_RULE_NONE;
    end->runs = match->found.rule[BLY_MAP] != 0;
    end->exec_below = (match->found.flags & BLY_NODE_EXEC_BELOW) != 0;
    if (match->state != BLY_STATE_DEAD) {
        const union bly_page *row = bly_row(match, bly_open(&match->table), match->state);
        __u32 nodes = match->table.layout.row_nodes;
        const union bly_cell *cell =
            row ? bly_cell(&match->table, nodes + row->next[BLY_COLUMN_NODE]) : 0;

        end->pattern_guard = cell ? cell->node.guard : BLY_RULE_TOO_DEEP;
    }
    return 0;
}

/* Whether giving a file or folder a new name gains no access, for it or anything below it. */
BLY_INLINE struct bly_verdict bly_decide_move(const struct bly_end *from, const struct bly_end *to,
                                              bool folder)
{
    /* Whatever lands above a protected name could bring that name along, or link to it. */
    if (to->guard || from->guard)
        return bly_deny(from->guard ? from->guard : to->guard);
    if (folder && from->state != to->state) {
        if (from->pattern_guard || to->pattern_guard)
            return bly_deny(from->pattern_guard ? from->pattern_guard : to->pattern_guard);
        return bly_deny(BLY_RULE_NO_GAIN);
    }
    if (!from->runs && (to->runs || (folder && to->exec_below)))
        return bly_deny(BLY_RULE_NO_GAIN);
    return bly_allow(BLY_RULE_NONE);
}
