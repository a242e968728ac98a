/*
 * The caller's standard streams, for a foreground command. It is given only pipes, its own terminal
 * and its own /dev/null: the descriptor of a host file, folder or socket would be a way round the
 * policy.
 */
#pragma once

#include "sandbox/command.h"
#include "supervisor/terminal.h"

struct streams {
    int unread; /* the command's end of relayed input, kept to see what it left */
    struct relay relays[3];
    struct terminal terminal;
};

/* Fills in the command's streams. Whatever the result, hand them over and close them afterwards. */
int streams_open(struct streams *streams, const struct substrate_traits *traits,
                 struct command *command);

/* Closes our copies of the command's ends. */
void streams_handed_over(struct command *command);

/* Waits until all output is written, and fails if some could not be. No process may be left. */
int streams_close(struct streams *streams, int signals);
