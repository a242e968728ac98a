#include "base/screen.h"

#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

#define WIPE_LINE "\r\033[K"

static bool takes_escapes(FILE *stream)
{
    return isatty(fileno(stream)) && !text_is(getenv("TERM") ?: "dumb", "dumb");
}

static bool shows(FILE *stream, enum colour colour)
{
    return colour != COLOUR_NONE && !*(getenv("NO_COLOR") ?: "") && takes_escapes(stream);
}

void colour_begin(FILE *stream, enum colour colour)
{
    if (shows(stream, colour))
        fprintf(stream, "\033[%dm", colour);
}

void colour_end(FILE *stream, enum colour colour)
{
    if (shows(stream, colour))
        fputs("\033[0m", stream);
}

void print_coloured(FILE *stream, enum colour colour, const char *format, ...)
{
    va_list arguments;

    colour_begin(stream, colour);
    va_start(arguments, format);
    vfprintf(stream, format, arguments);
    va_end(arguments);
    colour_end(stream, colour);
}

void progress_show(struct progress *progress, const char *format, ...)
{
    static int on_terminal = -1;
    va_list arguments;

    if (on_terminal < 0)
        on_terminal = takes_escapes(stderr);
    if (!on_terminal ||
        (progress->shown_at && clock_milliseconds() - progress->shown_at < PROGRESS_MILLISECONDS))
        return;
    progress->shown_at = clock_milliseconds();
    fputs(WIPE_LINE "bailey: ", stderr);
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
}

void progress_end(struct progress *progress)
{
    if (progress->shown_at)
        fputs(WIPE_LINE, stderr);
    progress->shown_at = 0;
}
