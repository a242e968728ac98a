/* Which user of the host a sandbox runs as. It is never root. */
#pragma once

#include "enforce/id_map.h"

#define SANDBOX_ID_SIZE 13

int identity_new_id(char id[SANDBOX_ID_SIZE]);

/* The user and group, which no account has, for a sandbox that root starts. */
uid_t identity_of_sandbox(const char *id);

/* The caller's own ordinary user where there is one. */
struct identity identity_choose(const struct caller *caller, const char *id);

/* The ids of the other users, for a command that is root. An ordinary user may have none. */
int identity_choose_others(const struct caller *caller, struct identity own,
                           struct subordinate_ids *out);
