/* A guest's first files: this very program, its libraries, and the modules that it needs. */
#pragma once

#include "base/arena.h"

#define INITRAMFS_MODULES "/modules" /* to be loaded in the order of their names */

/* Returns a memory file. */
int initramfs_build(void);

/*
 * Adds the files that the module `name` needs, in the order in which they load, given the text of
 * modules.dep. One that is not listed is taken to be built in.
 */
int modules_list(struct arena *arena, const char *dependencies, const char *name, strings *out);
