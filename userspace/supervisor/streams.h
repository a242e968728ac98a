/*
 * The command's standard streams. It is given only pipes, its own terminal and its own /dev/null:
 * the descriptor of a host file, folder or socket would be a way round the policy.
 */
#pragma once

#include "sandbox/init_link.h"
#include "supervisor/terminal.h"

struct streams {
    uint32_t sources[3]; /* enum stream_source */
    int passed[3];       /* the command's ends, or -1 */
    int unread;          /* the command's end of relayed input, kept to see what it left */
    struct relay relays[3];
    struct terminal terminal;
};

/* Whatever the result, close them afterwards. They must not move until then. */
int streams_open(struct streams *streams, const struct sandbox *sandbox, const int outer[3]);

/* Closes our copies of the command's ends, once the init has them. */
void streams_handed_over(struct streams *streams);

/* Waits until all output is written, and fails if some could not be. No process may be left. */
int streams_close(struct streams *streams, int signals);
