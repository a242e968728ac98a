/* Programs of the host that bailey runs on a sandbox's behalf, in a root that holds little else. */
#pragma once

#include "policy/plan.h"

/*
 * Finds one on PATH or in the system's folders, and gives its real path. It passes over what lies
 * in a `writable` folder, where a sandbox could have put it. With null, it ignores PATH.
 */
int tool_find(struct arena *arena, const char *name, const strings *writable, const char **out);

/* Adds the system's programs, the usual devices, and `program` at the path `inside`. */
int tool_mounts(struct arena *arena, const char *program, const char *inside, mounts *list);

/* Fails with how the tool ended, given as a wait status, and the first that it wrote to `log`. */
int tool_explain(const char *name, int status, int log);
