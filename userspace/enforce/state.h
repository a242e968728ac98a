/* The folder where one user's runs keep their records and locks. */
#pragma once

#include "base/caller.h"

struct state {
    const char *path;
    int fd;
};

/* Makes it if need be, and refuses one that another user could change. */
int state_open(struct arena *arena, const struct caller *caller, struct state *out);
