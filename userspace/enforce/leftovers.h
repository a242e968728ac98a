/* Tidies a user's folders after a sandbox. It could write there, so no symlink is followed. */
#pragma once

#include <string.h>
#include <sys/types.h>

#include "enforce/id_map.h"

/* Between the name of what is set aside and the sandbox's id. */
#define LEFTOVER_MARK ".untrusted-"

/* Removes `name` and all below it, whatever their modes. One that is gone is fine. */
int leftover_remove_tree(int folder, const char *name);

/* Gives the owner the right to read all of it. Only for a tree that nobody else is changing. */
int leftover_open_up(int folder, const char *name);

/* Moves `from` beside `to`, under a name that git pays no heed to. `aside` is its new path. */
int leftover_move_aside(struct arena *arena, const char *from, const char *to, const char *id,
                        const char **aside);

static inline bool leftover_is_set_aside(const char *name)
{
    return strstr(name, LEFTOVER_MARK);
}

/* Renames whatever is at `path`, so that git does not act on it, and says so. */
int leftover_set_aside(const char *path, const char *id);

struct reowning {
    uid_t to;    /* the user and group that gets them */
    uid_t owner; /* or 0 for none */
    struct subordinate_ids others;
    bool refuses; /* it changes nothing, and fails if there is anything to change */
};

/* Takes back all that those ids have at or below `path`. What lies too deep is shut away. */
int leftover_reown(const char *path, const struct reowning *ids);
