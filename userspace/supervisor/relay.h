/*
 * Copies one stream between the caller and the sandbox. Each has a thread, because the caller's
 * descriptors are shared with others and cannot be made non-blocking.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

struct relay {
    int from, to;
    bool inward;   /* the relay owns the sandbox's end: `to` if inward, else `from` */
    bool terminal; /* it carries a terminal's keys */
    bool by_line;  /* the caller's terminal does the line editing */
    char end_of_file, suspend;
    atomic_bool suspend_typed;
    bool screen;       /* it carries a terminal's output */
    atomic_bool draws; /* and that has moved the cursor, as a full-screen program does */
    size_t unsent;     /* read from the caller and never passed on */
    int error;
    bool running;
    pthread_t thread;
};

/* Makes a pipe between `outer`, which is the caller's, and `inner`, which is for the sandbox. */
int relay_start(struct relay *relay, int outer, int *inner);

/*
 * Ends an inward relay now, and an outward one when all is written. An interrupt on the signalfd
 * `signals` gives up waiting for a reader that has stalled.
 */
void relay_finish(struct relay *relay, int signals);
