/* Tells a file worker's client of changes at and below a path, until that client leaves. */
#pragma once

#include <stdbool.h>

/* `real` is where `path` leads. Changes are reported by `path`. */
int file_watch(int client, const char *path, const char *real, bool recursive);
