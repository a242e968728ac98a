/*
 * On the host, a command's output is in its pipes by the time that it is said to have ended. So a
 * guest holds that news back until the output has arrived there.
 */
#pragma once

#include "vm/wire.h"

/* Each is for the command with that id. */
int endings_expect(uint32_t id);
void endings_note(uint32_t id, int status);
void endings_note_kill(uint32_t id); /* a reader that has stalled must not keep it alive */
void endings_drop(struct wire *wire, uint32_t id);

/* Takes one FRAME_ENDED that may be sent now, or else sets how many milliseconds to wait, or -1. */
bool endings_next(struct wire *wire, struct frame *out, int *patience);
