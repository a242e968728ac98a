/* The task of a `bailey run`: it has the caller's streams, terminal and signals, like a shell's
 * job. */
#pragma once

#include "supervisor/process.h"

/*
 * Takes steps until the command has ended, and then stops every other. `command` needs no streams.
 * `signals` is a signalfd whose signals are passed on.
 */
int foreground_run(struct supervisor *supervisor, struct command command, int signals,
                   struct result *out);
