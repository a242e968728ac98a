/* The channel to an init while a substrate is starting it. These calls wait. */
#pragma once

#include "init/channel.h"
#include "sandbox/sandbox.h"

int init_send(const struct init_process *init, struct frame frame);

#define START_SECONDS 120

/* Gives `name` that long to send something. */
int init_await_word(const struct init_process *init, const char *name);

/* A failure that the sandbox reports becomes this call's. Release the message afterwards. */
int init_receive(const struct init_process *init, struct frame *out);

/* Waits for one kind of message, and takes its descriptor: -1 if it has none. */
int init_expect(const struct init_process *init, enum frame_type type, int *fd);

/* Takes the last of a frame's descriptors, as the folders that its value names. */
int init_take_folders(struct init_process *init, struct frame *frame);

/*
 * Returns the result of one of the calls above. If the init has ended, its wait status is added to
 * the error.
 */
int init_explain_end(const struct init_process *init, int result);
