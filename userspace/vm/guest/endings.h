/*
 * On the host, a command's output is in its pipes by the time that it is said to have ended. So a
 * guest holds that news back until the output has arrived there.
 */
#pragma once

#include "vm/mux.h"

struct ending {
    struct ending *next;
    uint32_t id;
    pid_t pid;
    int64_t earlier_oom_kills;
    bool has_ended, starved;
    int status;
    uint64_t give_up_at; /* or 0 */
};

int endings_expect(uint32_t id, int64_t oom_kills);

/* Null if that command is not expected to end. */
struct ending *endings_find(uint32_t id);

/* A reader that has stalled must not keep a killed command alive. */
void ending_note_kill(struct ending *ending);

/* One that may be told now. If there is none, it sets how many milliseconds to wait, or -1. */
struct ending *endings_due(const struct mux *mux, int *patience);
void ending_free(struct mux *mux, struct ending *ending);
