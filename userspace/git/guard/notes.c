#include "git/guard/notes.h"

#include <stdarg.h>

#include "base/text.h"

#define NOTES_MAX 200

int git_note(struct git_notes *notes, const char *format, ...)
{
    char line[ERROR_MESSAGE_SIZE] = "more was left out or set aside than is listed here";
    va_list arguments;

    va_start(arguments, format);
    if (notes->lines.count < NOTES_MAX)
        vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    if (strings_have(&notes->lines, line))
        return 0;
    const char *kept = arena_strdup(notes->arena, line);
    NEED(kept);
    if (notes->of_settings)
        TRY(VEC_PUSH(notes->arena, &notes->settings, kept));
    return VEC_PUSH(notes->arena, &notes->lines, kept);
}

int git_note_dropped(struct git_notes *notes, const char *path, const strings *parts)
{
    VEC_EACH (part, parts)
        TRY(git_note(notes, "left out of %s: %s", path, *part));
    return 0;
}

void git_notes_say(const struct git_notes *notes, size_t first)
{
    for (size_t i = first; i < notes->lines.count; i++)
        say("%s", notes->lines.at[i]);
}
