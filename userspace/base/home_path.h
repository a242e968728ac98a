/*
 * The path of a program's own file. It is absolute, or starts with ~/, or starts with
 * ${NAME:-~/FOLDER} where the program lets that variable move the folder.
 */
#pragma once

#include "base/arena.h"

/* In the folder of a lasting home, which sandbox/home.h describes. */
#define HOME_FILES "files"
#define HOME_IMPORTED "imported"
#define HOME_LATEST_FOLDER "folder"

struct home_path {
    const char *usual;    /* with no variable, which is where a sandbox has it */
    const char *variable; /* or null */
    const char *rest;     /* what follows the variable's folder */
};

int home_path_parse(struct arena *arena, const char *text, struct home_path *out);

/* Where it is on the host, for a user with that home and our variables. Null when out of memory. */
const char *home_path_on_host(struct arena *arena, const struct home_path *path, const char *home);

/* Its path from the home folder, or null if it lies elsewhere. */
const char *home_path_below(const struct home_path *path);
