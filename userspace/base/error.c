#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/shortage.h"

static _Thread_local char message[ERROR_MESSAGE_SIZE];

PRINTF(2, 0) static void compose(const char *tail, const char *format, va_list arguments)
{
    /* The arguments and the tail may point into the current message. */
    char text[sizeof(message)];
    int length = vsnprintf(text, sizeof(text), format, arguments);

    if (tail && length >= 0 && (size_t)length < sizeof(text))
        snprintf(text + length, sizeof(text) - length, ": %s", tail);
    memcpy(message, text, strlen(text) + 1);
}

void error_set(int cause, const char *format, ...)
{
    int saved = errno;
    va_list arguments;

    va_start(arguments, format);
    compose(cause ? strerror(cause) : NULL, format, arguments);
    va_end(arguments);
    shortage_note(cause, message);
    errno = saved;
}

void error_out_of_memory(void)
{
    error_set(0, "out of memory");
    shortage_note(ENOMEM, message);
}

void error_prefix(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    compose(message, format, arguments);
    va_end(arguments);
}

const char *error_message(void)
{
    return message;
}
