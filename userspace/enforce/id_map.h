/* The users and groups of a user namespace. */
#pragma once

#include "base/caller.h"

/*
 * Ids for sandboxes: above the ranges that systemd and shadow give to containers, and below 2^31.
 * Blocks of subordinate ids follow them, and then the block that systemd keeps for images on disk.
 */
#define SANDBOX_UID_FIRST 0x70000000U
#define SANDBOX_UID_COUNT 0x0f000000U
#define ID_BLOCK 0x10000U
#define STORE_UID 0x7ffe0000U

struct identity {
    uid_t uid;
    gid_t gid;
};

/* The host's ids that follow a namespace's own user and group, for the other users of an image. */
struct subordinate_ids {
    uid_t uid;
    gid_t gid;
    unsigned count; /* 0 for none */
};

struct id_map {
    struct identity inside, host;
    struct subordinate_ids others;
};

/* Gives a new user namespace its ids. */
int identity_map(pid_t pid, const struct caller *caller, const struct id_map *map);

/* A user namespace with those ids and no process. */
int identity_open_namespace(const struct caller *caller, const struct id_map *map);

/*
 * A user namespace for idmapped mounts: what is root's on disk is the sandbox's, and back. Where
 * `identity` has a group that the sandbox lacks, its capabilities do not reach those files.
 */
int identity_open_idmap(struct identity identity);
