/*
 * The command gets a terminal of the sandbox's own, which the supervisor joins to the caller's.
 * It never holds the caller's, so it cannot type into it or read it once the task has ended.
 */
#pragma once

#include <termios.h>

#include "supervisor/relay.h"

struct terminal {
    int master; /* -1 when there is no terminal */
    int outer;  /* the caller's */
    bool interactive;
    bool raw;
    struct termios saved;
    struct relay input, output;
};

/* Takes over `master`. `input` and `output` are the caller's terminals, or -1. */
int terminal_attach(struct terminal *terminal, int master, int input, int output, bool interactive);

/* Copies the size, and while interactive and in the foreground, passes every key through. */
void terminal_refresh(struct terminal *terminal);

/* Puts the caller's terminal back as it was. */
void terminal_restore(struct terminal *terminal);
void terminal_detach(struct terminal *terminal, int signals);
