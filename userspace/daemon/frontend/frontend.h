/* A process that parses what clients send. It has no privilege, no files and no environment. */
#pragma once

#include "ipc/parcel.h"

/* Confines this process, and waits for its first packet, with one socket. -EPIPE if none comes. */
int front_begin(const char *role, struct parcel *start);

/* `role` is FRONT_API or FRONT_METRICS. */
int front_main(const char *role);
