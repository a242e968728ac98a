/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/*
 * The compiled form of a policy. User space builds it once; the kernel programs and user space
 * then read it through the same matchers.
 *
 * A table is an array of pages. A page holds sixteen cells, or one row of the pattern automaton.
 */
#pragma once

#include <linux/types.h>
#include <stdbool.h>

#define BLY_INLINE static inline __attribute__((always_inline))

#define BLY_CELLS_PER_PAGE 16
#define BLY_CHUNK 16         /* bytes of a name in one key */
#define BLY_NAME_MAX 255     /* bytes in a name */
#define BLY_DEPTH_MAX 1024   /* names in a path; anything deeper is denied */
#define BLY_PROBES_MAX 24    /* cells that one lookup may try */
#define BLY_STATES_MAX 32768 /* rows of the pattern automaton */

/* Decisions that no rule of a policy makes. The policy's own rules are numbered after them. */
enum bly_rule {
    BLY_RULE_NONE,
    BLY_RULE_DEFAULT,
    BLY_RULE_TOO_DEEP,
    BLY_RULE_PASSAGE,
    BLY_RULE_NO_GAIN,
    BLY_RULE_MEMORY_FILE,
    BLY_RULE_SETUID,
    BLY_RULE_CONFINED,
    BLY_RULE_METADATA,
    BLY_RULE_LINK_LOCAL,
    BLY_RULE_LOOPBACK,
    BLY_RULE_UNKNOWN_PATH,
    BLY_RULE_FIRST,
};

/* What a rule says about a path and everything below it. */
enum bly_effect {
    BLY_READ,
    BLY_WRITE,
    BLY_EXEC,
    BLY_MAP, /* map as code, which is how a library loads */
    BLY_READONLY,
    BLY_DENY,
    /* From patterns that start with a double star. They pass over the system's own files. */
    BLY_READONLY_GRANTED,
    BLY_DENY_GRANTED,
    BLY_EFFECTS,
};

enum bly_node_flag {
    BLY_NODE_GRANTED = 1,    /* in a grant or a private folder, not one of the system's */
    BLY_NODE_PASSAGE = 2,    /* a folder on the way to something visible, so it may be listed */
    BLY_NODE_EXEC_BELOW = 4, /* an exec rule names something below */
};

/* What holds at a node of the path tree, or where a name ends in the pattern automaton. */
struct bly_node {
    _Alignas(__u64) __u16 rule[BLY_EFFECTS]; /* a rule with each effect, or BLY_RULE_NONE */
    __u16 guard; /* a deny or readonly rule that names something below */
    __u16 flags;
};

/* An entry of the hash table: an edge of the path tree, or an address rule. */
struct bly_entry {
    __u64 key[2];
    __u32 scope; /* never 0, which marks an empty cell */
    __u32 value;
    __u64 unused;
};

#define BLY_ROOT_NODE 1
#define BLY_NODE_LEAF 0x20000000U  /* in the value of an edge: no edge leaves its node */
#define BLY_SCOPE_MORE 0x40000000U /* the name goes on after this chunk */
#define BLY_SCOPE_NET 0x80000000U

/*
 * Most names need not be spelled out to the automaton. A name passes the sieve if its first and its
 * last byte both lack their bits here. In a state that rests, such a name matches no pattern and
 * leads back to that state.
 */
struct bly_sieve {
    __u64 first, last;
    __u16 start_rests;
};

/* A small letter shares its bit with no digit or punctuation. */
BLY_INLINE __u64 bly_sieve_bit(__u64 byte)
{
    return 1ULL << ((byte ^ (byte & 64) >> 1) & 63);
}

union bly_cell {
    struct bly_entry entry;
    struct bly_sieve sieve;
    struct bly_node node;
    __u8 prefixes[32];
};

/* No name holds a NUL, so that column of a row gives the row's node instead. */
#define BLY_COLUMN_NODE 0
#define BLY_STATE_DEAD 0
#define BLY_STATE_START 1
/* Set in a column if no byte but a slash leaves the state that it names. */
#define BLY_STATE_IDLE 0x8000
/* In a slash's column, the same bit says that the state rests. */
#define BLY_STATE_RESTS BLY_STATE_IDLE

_Static_assert(BLY_STATES_MAX <= BLY_STATE_IDLE, "a state leaves its top bit free");

union bly_page {
    union bly_cell cell[BLY_CELLS_PER_PAGE];
    __u16 next[256];
};

/* Where the parts of a table lie. The hash table comes first, at cell 0. */
struct bly_layout {
    __u32 hash_mask;
    __u32 hash_seed;
    __u32 nodes;     /* cell of the path tree's node 0; the root is node 1 */
    __u32 rows;      /* page of state 0; 0 when there are no patterns */
    __u32 row_nodes; /* cell of the automaton's first node, which follows the sieve */
    __u32 prefixes;  /* cell where the prefix lengths start: IPv4's, then IPv6's */
    __u16 prefix_count[2];
    __u32 slot; /* in the kernel, which of the node's tables this is */
};

_Static_assert(sizeof(union bly_cell) == 32, "cell size");
_Static_assert(sizeof(union bly_page) == 512, "page size");
_Static_assert(sizeof(struct bly_layout) == 32, "layout size");

struct bly_verdict {
    __u16 rule;
    __u16 allowed;
};

BLY_INLINE struct bly_verdict bly_allow(__u16 rule)
{
    return (struct bly_verdict){rule, 1};
}

BLY_INLINE struct bly_verdict bly_deny(__u16 rule)
{
    return (struct bly_verdict){rule, 0};
}

BLY_INLINE __u32 bly_hash(__u32 seed, __u64 low, __u64 high, __u32 scope)
{
    __u64 hash = (low ^ seed) * 0x9e3779b97f4a7c15ULL;

    hash = (hash ^ hash >> 32 ^ high) * 0xd6e8feb86659fd93ULL;
    hash = (hash ^ hash >> 32 ^ scope) * 0x9e3779b97f4a7c15ULL;
    return hash >> 32;
}

/* The modes by which the programs know what stands in for a hidden file or folder. */
#define BLY_STAND_IN_FILE 01444
#define BLY_STAND_IN_FOLDER 01555

/*
 * A guest has all of the host's mounts in one. Its file server gives each file a generation that
 * tells them apart, and that has this bit for a stand-in.
 */
#define BLY_GENERATION_STAND_IN 0x80000000U
