/* What is only for a person at a terminal: colour, and a line that shows progress. */
#pragma once

#include <stdio.h>

#include "base/macros.h"

enum colour {
    COLOUR_NONE = 0,
    COLOUR_BOLD = 1,
    COLOUR_BAD = 31,
    COLOUR_GOOD = 32,
    COLOUR_DOUBT = 33,
    COLOUR_PLACE = 36,
};

/* These do nothing unless the stream is a terminal and NO_COLOR is not set. */
void colour_begin(FILE *stream, enum colour colour);
void colour_end(FILE *stream, enum colour colour);

/* Writes bailey's own words, between the two. */
void print_coloured(FILE *stream, enum colour colour, const char *format, ...) PRINTF(3, 4);

/* A line on standard error that is rewritten as work goes on, and wiped when the scope ends. */
struct progress {
    uint64_t shown_at; /* 0 while nothing is shown */
};

#define PROGRESS_MILLISECONDS 200

void progress_show(struct progress *progress, const char *format, ...) PRINTF(2, 3);
void progress_end(struct progress *progress);

#define SCOPED_PROGRESS SCOPED(progress_end) struct progress
