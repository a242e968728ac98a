/* A process that parses what clients send. It has no privilege, no files and no environment. */
#pragma once

#include "ipc/parcel.h"

/* Confines this process, and waits for its first packet, with one socket. -EPIPE if none comes. */
int frontend_begin(const char *role, struct parcel *start);

/* `role` is FRONTEND_API or FRONTEND_METRICS. */
int frontend_main(const char *role);
