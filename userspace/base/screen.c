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

void print_coloured(FILE *stream, enum colour colour, const char *format, ...)
{
    bool coloured = !*(getenv("NO_COLOR") ?: "") && takes_escapes(stream);
    va_list arguments;

    if (coloured)
        fprintf(stream, "\033[%dm", colour);
    va_start(arguments, format);
    vfprintf(stream, format, arguments);
    va_end(arguments);
    if (coloured)
        fputs("\033[0m", stream);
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
