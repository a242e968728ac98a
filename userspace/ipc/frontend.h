/* A frontend parses what clients send. It has no privilege, no files and no environment. */
#pragma once

#include "ipc/message.h"

int frontend_confine(const char *role);

/*
 * Confines this process, and waits for the first message on its standard input, which brings the
 * socket to serve. It is -EPIPE if none comes.
 */
int frontend_begin(const char *role, struct message *start);
