/*
 * The hash chain of the audit log. Each line ends in ,"seq":N,"prev":"HASH","hash":"HASH"} where
 * the last is the SHA-256 of all before its comma, and "prev" is that of line N - 1.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/macros.h"

#define CHAIN_HASH_SIZE 65
#define CHAIN_SUFFIX_MAX 200
#define AUDIT_OLD_LOGS 4

struct chain_head {
    uint64_t seq; /* 0 before the first line */
    char hash[CHAIN_HASH_SIZE];
};

/* Gives what takes the place of the last brace of `line`, with a newline, and moves the head. */
void chain_extend(struct chain_head *head, struct blob line, char suffix[CHAIN_SUFFIX_MAX]);

/* Reads the end of a line without its newline, and returns whether it has those members. */
bool chain_read(struct blob line, struct chain_head *own, char previous[CHAIN_HASH_SIZE]);

/* The state of a check of lines, in their order. It starts out zeroed. */
struct chain_check {
    struct chain_head head, kept; /* the second is one from elsewhere, or has a seq of 0 */
    uint64_t first, unchained;    /* the first seq; how many lines without one came before it */
    bool found_kept;
};

/* Fails with what is wrong with the next line, or before it. The check can go on afterwards. */
int chain_check_line(struct chain_check *check, struct blob line);
int chain_check_end(const struct chain_check *check);

/* Reads SEQ:HASH. */
int chain_head_parse(const char *text, struct chain_head *out);
