/* Joins the caller's streams, terminal and signals to a command, over an Exec or an Attach. */
#pragma once

#include "api/client.h"

struct command_call {
    const char *method;
    const char *program; /* for messages */
    bool has_terminal;   /* the command has */
    bool is_detached;    /* so signals, and Ctrl-] on a terminal, only leave it */
    bool recent_only;
};

/* Takes over `first`, the call's first ExecInput, and returns the command's exit status. */
int command_streams_join(struct client *client, struct command_call call, json_t *first);

/* The members of a Terminal with the size of the caller's, if there is one. */
json_t *command_terminal_size(void);

/* Says what went wrong and what was denied, and returns the exit status. */
int command_summarise(const char *program, const Bailey__V1__Result *result);
