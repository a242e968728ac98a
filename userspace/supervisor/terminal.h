/*
 * The command gets a terminal of the sandbox's own, which the supervisor joins to the caller's.
 * It never holds the caller's, so it cannot type into it or read it once the task has ended.
 */
#pragma once

#include <sys/ioctl.h>
#include <termios.h>

#include "supervisor/relay.h"

struct terminal {
    int outer; /* the caller's; -1 when there is none */
    bool interactive, raw;
    struct termios saved, inner; /* the caller's settings, and those for the sandbox's terminal */
    struct relay input, output;
};

int terminal_open(struct terminal *terminal, int outer, bool interactive);

/* Starts to copy, and gives the sandbox's ends of two pipes. `input` may be -1. */
int terminal_relay(struct terminal *terminal, int input, int output, int *keys, int *screen);

/* While interactive and in the foreground, passes every key through. True if it gives the size. */
bool terminal_refresh(struct terminal *terminal, struct winsize *size);

/*
 * Says a sentence on standard error while a command has the terminal, which may be null. If that
 * command draws the screen, `brief` is laid over the top row instead, so that nothing moves.
 */
void terminal_say(const struct terminal *terminal, const char *sentence, const char *brief);

/* Puts the caller's terminal back as it was. */
void terminal_restore(struct terminal *terminal);

void terminal_close(struct terminal *terminal, int signals);
