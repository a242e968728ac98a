/* The signals that a verb passes on to its command. */
#pragma once

#include <stdbool.h>

/* Blocks them, and returns a signalfd. With `job_control`, those of a terminal's job are too. */
int signals_pass_on(bool job_control);
