/* Unix sockets that have a path. Each returns a descriptor. */
#pragma once

#include <sys/types.h>

int unix_connect(const char *path, int type);

/* It does not block. A socket that nothing listens at is replaced. */
int unix_listen(const char *path, int type, mode_t mode);
