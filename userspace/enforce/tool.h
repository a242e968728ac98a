/* Programs of the host that bailey runs on a sandbox's behalf, in a root that holds little else. */
#pragma once

#include "plan/plan.h"

/*
 * Finds one on PATH or in the system's folders, and gives its real path. It passes over what lies
 * in a `writable` folder, where a sandbox could have put it. With null, it ignores PATH.
 */
int tool_find(struct arena *arena, const char *name, const strings *writable, const char **out);

/* Adds the system's programs, the usual devices and `program`, whose path there is `inside`. */
int tool_mounts(struct arena *arena, const char *program, mounts *list, const char **inside);

struct tool {
    struct arena *arena;
    const struct caller *caller;
    const char *program;
    const char *const *command; /* the first word is the tool's name */
    mounts mounts;              /* what it needs besides those of tool_mounts() */
    int passed[2];              /* descriptors that it gets too, if they are above 2 */
    unsigned seconds;           /* after which it is killed; 0 for no limit */
};

/*
 * Runs it with no capability and no network, and returns its wait status. `log` then holds what it
 * wrote. Whatever the result, close that afterwards.
 */
int tool_run(struct tool *tool, int *log);

/* Fails with how the tool ended, given as a wait status, and the first that it wrote to `log`. */
int tool_explain(const char *name, int status, int log);
