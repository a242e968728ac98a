#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <sys/param.h>

#include "base/arena.h"

const char *text_after(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);

    return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

bool text_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), tail = strlen(suffix);

    return length >= tail && text_is(text + length - tail, suffix);
}

bool text_has_word(const char *list, char separator, const char *word)
{
    for (;;) {
        const char *end = strchrnul(list, separator);

        if (text_after(list, word) == end)
            return true;
        if (!*end)
            return false;
        list = end + 1;
    }
}

unsigned char percent_decode_next(struct blob text, size_t *at)
{
    const char *start = text.data + (*at)++;

    if (*start != '%' || *at + 2 > text.size || !isxdigit((unsigned char)start[1]) ||
        !isxdigit((unsigned char)start[2]))
        return *start;
    *at += 2;
    return strtol((char[]){start[1], start[2], '\0'}, NULL, 16);
}

size_t byte_order_mark_size(struct blob text)
{
    return text.size >= 3 && memcmp(text.data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

bool name_looks_like_key(const char *name)
{
    static const char *const words[] = {"KEY", "TOKEN", "SECRET", "PASSW", "CREDENTIAL"};

    ARRAY_EACH (word, words)
        if (strcasestr(name, *word))
            return true;
    return false;
}

/* Edits between two words, ignoring case. Only their first 63 bytes count. */
static size_t edit_distance(const char *from, const char *to)
{
    size_t row[64], width = strnlen(to, COUNT(row) - 1);

    for (size_t j = 0; j <= width; j++)
        row[j] = j;
    for (size_t i = 0; i < COUNT(row) - 1 && from[i]; i++) {
        size_t diagonal = row[0]++;

        for (size_t j = 1; j <= width; j++) {
            bool differ = tolower((unsigned char)from[i]) != tolower((unsigned char)to[j - 1]);
            size_t best = MIN(diagonal + differ, MIN(row[j], row[j - 1]) + 1);

            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[width];
}

void spelling_offer(struct spelling *spelling, const char *candidate)
{
    size_t distance = edit_distance(spelling->typed, candidate);

    if (!spelling->nearest || distance < spelling->distance) {
        spelling->nearest = candidate;
        spelling->distance = distance;
    }
}

bool character_is_harmless(uint32_t point)
{
    bool control = point < 0x20 || (point >= 0x7f && point < 0xa0);
    bool reorders = (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);

    return !control && !reorders && point != 0xfffe && point != 0xffff;
}

size_t text_character(const char *text, uint32_t *point)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;

    *point = *bytes;
    if (*bytes < 0x80)
        return 1;
    if (*bytes < 0xc0 || *bytes >= 0xf8)
        return 0;
    size_t length = 2 + (*bytes >= 0xe0) + (*bytes >= 0xf0);
    *point &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *point = *point << 6 | (bytes[i] & 0x3f);
    }
    bool surrogate = *point >= 0xd800 && *point <= 0xdfff;
    return *point >= smallest[length] && *point <= 0x10ffff && !surrogate ? length : 0;
}

bool text_is_utf8(const char *text)
{
    uint32_t point;
    size_t length = 1;

    for (; *text && length; text += length)
        length = text_character(text, &point);
    return length > 0;
}

static size_t harmless_length(const char *text)
{
    uint32_t point;
    size_t length = text_character(text, &point);

    return character_is_harmless(point) ? length : 0;
}

char *text_escape(const char *text)
{
    char *escaped = malloc(strlen(text) * 4 + 1), *out = escaped;

    if (!escaped)
        return NULL;
    for (const char *in = text; *in;) {
        size_t length = harmless_length(in);

        if (*in == '\\')
            *out++ = '\\';
        if (length == 0)
            out += snprintf(out, 5, "\\x%02x", (unsigned char)*in++);
        out = mempcpy(out, in, length);
        in += length;
    }
    *out = '\0';
    return escaped;
}

void print_line(FILE *stream, const char *format, ...)
{
    va_list arguments;
    char *line;

    va_start(arguments, format);
    int length = vasprintf(&line, format, arguments);
    va_end(arguments);
    SCOPED_FREE char *escaped = length < 0 ? NULL : text_escape(line);
    fprintf(stream, "%s\n", escaped ? escaped : "bailey: out of memory");
    if (length >= 0)
        free(line);
}

const char *blob_next_string(struct blob *rest)
{
    const char *start = rest->data, *end = rest->size ? memchr(start, '\0', rest->size) : NULL;

    if (!end)
        return NULL;
    *rest = (struct blob){end + 1, rest->size - (end + 1 - start)};
    return start;
}
