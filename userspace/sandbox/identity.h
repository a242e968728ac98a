/* Which user of the host a sandbox runs as. It is never root. */
#pragma once

#include "base/caller.h"

#define SANDBOX_ID_SIZE 13

struct identity {
    uid_t uid;
    gid_t gid;
};

int identity_new_id(char id[SANDBOX_ID_SIZE]);

/* The user and group, which no account has, for a sandbox that root starts. */
uid_t identity_of_sandbox(const char *id);

/* The caller's own ordinary user where there is one. */
struct identity identity_choose(const struct caller *caller, const char *id);

/* Gives a new user namespace its one user and group. */
int identity_map(pid_t pid, const struct caller *caller, struct identity inside,
                 struct identity identity);

/* A user namespace for idmapped mounts: what is root's on disk is the sandbox's, and back. */
int identity_open_idmap(struct identity identity);
