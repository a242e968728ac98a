#include "netrules/url_path.h"

#include <ctype.h>

#include "base/text.h"
#include "netrules/url.h"

enum reading {
    READ_STRICT,  /* by the standard: an escaped slash is part of its segment */
    READ_DECODED, /* decoded until nothing changes, and with a backslash for a slash */
    READ_LOOSE,   /* also without case, ";parameters", and repeated or final slashes */
};

/* Stands for a decoded star, which in a pattern is no wildcard. A plain path holds none. */
#define LITERAL_STAR '\x01'

static int hex_value(char digit)
{
    return isdigit((unsigned char)digit) ? digit - '0' : tolower((unsigned char)digit) - 'a' + 10;
}

/* Decodes the escape with which `text` ends, if it does. */
static bool decode_tail(char *text, size_t *length, enum reading reading)
{
    if (*length < 3)
        return false;
    char *tail = text + *length - 3;
    if (tail[0] != '%' || !isxdigit((unsigned char)tail[1]) || !isxdigit((unsigned char)tail[2]))
        return false;
    int byte = hex_value(tail[1]) * 16 + hex_value(tail[2]);

    if (reading == READ_STRICT && (byte == '/' || byte == '%')) {
        tail[2] = (char)tolower((unsigned char)tail[2]);
        return false;
    }
    if (byte == '*')
        byte = LITERAL_STAR;
    else if (byte < ' ')
        byte = 0x7f;
    *tail = (char)byte;
    *length -= 2;
    return reading != READ_STRICT;
}

static void loosen(char *text)
{
    char *out = text;

    for (const char *in = text; *in;) {
        if (*in == ';')
            in += strcspn(in, "/");
        else if (*in == '/' && out > text && out[-1] == '/')
            in++;
        else
            *out++ = (char)tolower((unsigned char)*in++);
    }
    out -= out > text && out[-1] == '/';
    *out = '\0';
}

/* `out` has room for `text` up to its query. */
static void read_as(const char *text, enum reading reading, char *out)
{
    size_t length = 0;

    for (; *text && *text != '?'; text++) {
        out[length++] = *text;
        while (decode_tail(out, &length, reading))
            continue;
        if (reading != READ_STRICT && out[length - 1] == '\\')
            out[length - 1] = '/';
    }
    out[length] = '\0';
    if (reading == READ_LOOSE)
        loosen(out);
}

bool url_path_is_plain(const char *path)
{
    char read[URL_PATH_MAX + 1];
    size_t length = strcspn(path, "?");

    if (length > URL_PATH_MAX || *path != '/')
        return false;
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)path[i] <= ' ' || path[i] == '#')
            return false;
    read_as(path, READ_LOOSE, read);
    for (const char *slash = strchr(read, '/'); slash; slash = strchr(slash + 1, '/')) {
        /* Some servers drop the spaces after a name, and some cut it at a decoded query. */
        size_t dots = strspn(slash + 1, ". ");

        if (slash[1] == '.' && strchr("/?#", slash[1 + dots]) && strspn(slash + 1, ".") <= 2)
            return false;
    }
    return !strchr(read, 0x7f);
}

/* A star may match nothing, and so may two stars with the slash before them. */
static void skip_stars(const char *pattern, size_t length, bool *reached)
{
    for (size_t at = 0; at < length; at++) {
        if (reached[at] && pattern[at] == '*')
            reached[at + 1] = true;
        else if (reached[at] && text_after(pattern + at, "/**") && strchr("/", pattern[at + 3]))
            reached[at + 3] = true;
    }
}

/* Tracks every place in the pattern at once, so that no path can cause backtracking. */
static bool glob(const char *pattern, const char *path)
{
    bool reached[HOST_PATH_MAX + 1];
    size_t length = strlen(pattern);

    memset(reached, 0, length + 1);
    reached[0] = true;
    skip_stars(pattern, length, reached);
    for (; *path; path++) {
        int byte = *path == '*' ? LITERAL_STAR : *path;

        reached[length] = false;
        for (size_t at = length; at-- > 0;) {
            if (pattern[at] == '*') {
                reached[at] &= byte != '/' || pattern[at + 1] == '*';
                continue;
            }
            reached[at + 1] |= reached[at] && pattern[at] == byte;
            reached[at] = false;
        }
        skip_stars(pattern, length, reached);
    }
    return reached[length];
}

static bool matches(const char *pattern, const char *path, enum reading reading)
{
    char read_pattern[HOST_PATH_MAX + 1] = "", read_path[URL_PATH_MAX + 1];

    read_as(pattern, reading, read_pattern);
    read_as(path, reading, read_path);
    return glob(read_pattern, read_path);
}

bool url_path_allowed_by(const char *pattern, const char *path)
{
    return matches(pattern, path, READ_STRICT) && matches(pattern, path, READ_DECODED);
}

bool url_path_denied_by(const char *pattern, const char *path)
{
    return matches(pattern, path, READ_STRICT) || matches(pattern, path, READ_DECODED) ||
           matches(pattern, path, READ_LOOSE);
}
