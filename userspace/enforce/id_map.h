/* The users and groups of a user namespace. */
#pragma once

#include "base/caller.h"

/*
 * Ids for sandboxes: above the ranges that systemd and shadow give to containers, and below 2^31.
 */
#define SANDBOX_UID_FIRST 0x70000000U
#define SANDBOX_UID_COUNT 0x0f000000U

struct identity {
    uid_t uid;
    gid_t gid;
};

/* Gives a new user namespace its one user and group. */
int identity_map(pid_t pid, const struct caller *caller, struct identity inside,
                 struct identity identity);

/* A user namespace for idmapped mounts: what is root's on disk is the sandbox's, and back. */
int identity_open_idmap(struct identity identity);
