/* The commands and file workers that the init has started, and everything that those start. */
#pragma once

#include "init/channel.h"

/* Without a supervisor the sandbox must not go on, so a failure here ends the init. */
void tell_supervisor(struct frame frame);

/* Each serves the frame of that name. `console` is the runtime's terminal, or -1. */
void processes_spawn(const struct frame *frame, int console);
void processes_start_file_worker(const struct frame *frame, int signals);
void processes_signal(const struct frame *frame);
void processes_resize(const struct frame *frame);

/*
 * Reaps, and kills what ended commands have left. It returns true if it must be called again soon.
 */
bool processes_tend(void);
