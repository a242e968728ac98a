/*
 * Each line of a probe's input is an operation and its arguments, divided by tabs. Each answer is
 * "ok" or the name of an errno.
 */
#pragma once

#include <string.h>

#define PROBE_WORDS 6

#define OPERATION(name, call)                                                                      \
    if (strcmp(operation, name) == 0)                                                              \
    return call

/* Negative with errno on failure, and EDOM for an unknown operation. Missing words are empty. */
typedef long probe_performer(const char *operation, char **words);

/* The first is in calls.c; only bailey-probe has the others. Each passes on unknown operations. */
probe_performer probe_call, probe_process, probe_client;

/* Answers until the input ends. */
int probe_answer(probe_performer *perform);

/* servers.c: the arguments are the file for the certificate, that for names, and sockets. */
int probe_serve(char **arguments);
