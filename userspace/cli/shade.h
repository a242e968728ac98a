/* Colour on standard output, where that is a terminal and the user has not declined it. */
#pragma once

#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"

#define COLOUR_BOLD "\033[1m"
#define COLOUR_RED "\033[31m"
#define COLOUR_GREEN "\033[32m"
#define COLOUR_YELLOW "\033[33m"
#define COLOUR_CYAN "\033[36m"
#define COLOUR_OFF "\033[m"

static inline bool colour_wanted(void)
{
    return !*(getenv("NO_COLOR") ?: "") && !text_is(getenv("TERM") ?: "dumb", "dumb") &&
           isatty(STDOUT_FILENO);
}
