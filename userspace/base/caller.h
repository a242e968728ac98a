/* Who runs bailey, and from where. */
#pragma once

#include <sys/types.h>

#include "base/arena.h"

struct caller {
    bool privileged; /* root of the whole host */
    uid_t uid;       /* who owns what the command writes: the real user under sudo */
    gid_t gid;
    const char *name;
    const char *home;
    const char *cwd;
};

int caller_identify(struct arena *arena, struct caller *out);

/* Root itself has no ordinary user to lend, so its sandboxes run as one that nobody has. */
static inline bool caller_is_root(const struct caller *caller)
{
    return caller->privileged && caller->uid == 0;
}

/* The id of a command that is not root. Never 0: tools would try to use root's rights. */
static inline unsigned inside_id(unsigned id)
{
    return id ? id : 1000;
}

/* Makes this thread's file access that of a user, until the scope ends. */
struct file_access {
    uid_t uid;
    gid_t gid;
};

struct file_access file_access_as(uid_t uid, gid_t gid);
void file_access_restore(const struct file_access *previous);

#define ACCESS_FILES_AS(uid, gid)                                                                  \
    SCOPED(file_access_restore)                                                                    \
    __attribute__((unused)) struct file_access previous_access_ = file_access_as(uid, gid)
