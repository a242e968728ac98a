/*
 * The file of --keys, which says who may call and with what rights. Each line is one of:
 *
 *   key NAME sha256:HASH RIGHT...
 *   user NAME|UID|* RIGHT...
 */
#pragma once

#include "base/allowance.h"
#include "base/arena.h"

#define KEY_FILE_BYTES_MAX (4 << 20)
#define CALLER_NAME_SIZE 64
#define KEY_HASH_SIZE 65 /* in hex */

/* A key's caller has a number from here up, made from its name, so that every replica agrees. */
#define KEY_CALLER_FIRST 0xc0000000U
#define ANY_USER UINT32_MAX

struct caller_rights {
    const char *name;
    const char *hash; /* null for a local user */
    uint32_t number;
    unsigned line;
    const char *policies, *images; /* names divided by commas, or "*"; null where not written */
    uint64_t quota, rate;          /* UINT64_MAX where not written */
    bool lends_secrets, public_ports;
    struct allowance calls[2]; /* the second is for visitors to its ports */
};

typedef VEC(struct caller_rights) key_lines;

/* Errors start with "NAME:LINE". A user's number is left at 0, for the caller to look up. */
int key_file_parse(struct arena *arena, const char *name, struct blob text, key_lines *out);

/* Adds a key to the file, which is made if need be, and prints it. `rights` may be null. */
int key_file_add(const char *path, const char *name, const char *rights);

/* Removes every key of that name. */
int key_file_revoke(const char *path, const char *name);
