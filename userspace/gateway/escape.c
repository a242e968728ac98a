#include "gateway/escape.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

/* As long as a surrogate pair in JSON. */
#define INNER_SIZE_MAX 12

static const struct escape none;

struct escape escape_of(uint32_t point, size_t size)
{
    struct escape escape = {size, 1 + (point > 0x7f) + (point > 0x7ff) + (point > 0xffff), {0}};

    for (size_t i = escape.count - 1; i > 0; i--, point >>= 6)
        escape.bytes[i] = 0x80 | (point & 0x3f);
    escape.bytes[0] = escape.count > 1 ? 0xff00 >> escape.count | point : point;
    return escape;
}

static bool has(struct blob text, size_t at, const char *word)
{
    return text.size >= at + strlen(word) && memcmp(text.data + at, word, strlen(word)) == 0;
}

/* Reads up to `most` digits from `at` on, and returns how many there were. */
static size_t read_number(struct blob text, size_t at, size_t most, uint32_t base, uint32_t *out)
{
    size_t count = 0;

    for (*out = 0; count < most && at + count < text.size; count++) {
        int digit = (unsigned char)text.data[at + count];

        if (!(base == 16 ? isxdigit(digit) : isdigit(digit)))
            break;
        *out = *out * base + (isdigit(digit) ? digit - '0' : (digit | 0x20) - 'a' + 10);
    }
    return count;
}

static struct escape read_byte(struct blob text, size_t at)
{
    uint32_t byte;

    return read_number(text, at, 2, 16, &byte) == 2 ? (struct escape){at + 2, 1, {byte}} : none;
}

static struct escape read_utf16(struct blob text)
{
    uint32_t high, low;

    if (read_number(text, 2, 4, 16, &high) != 4)
        return none;
    if (high >> 10 == 0x36 && has(text, 6, "\\u") && read_number(text, 8, 4, 16, &low) == 4)
        return escape_of(0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff)), 12);
    return escape_of(high, 6);
}

static struct escape read_backslash(struct blob text)
{
    static const char written[] = "\"'/\\nrt", meant[] = "\"'/\\\n\r\t";
    const char *letter = memchr(written, text.data[1], sizeof(written) - 1);

    if (letter)
        return escape_of(meant[letter - written], 2);
    if (text.data[1] == 'x')
        return read_byte(text, 2);
    return text.data[1] == 'u' ? read_utf16(text) : none;
}

static struct escape read_entity(struct blob text)
{
    static const struct {
        const char *written;
        uint32_t meant;
    } names[] = {{"&amp;", '&'}, {"&lt;", '<'}, {"&gt;", '>'}, {"&quot;", '"'}, {"&apos;", '\''}};
    bool hex = has(text, 1, "#x") || has(text, 1, "#X");
    uint32_t point;
    size_t end = 2 + hex + read_number(text, 2 + hex, 7, hex ? 16 : 10, &point);

    if (text.data[1] == '#')
        return has(text, end, ";") && point <= 0x10ffff ? escape_of(point, end + 1) : none;
    ARRAY_EACH (name, names)
        if (has(text, 0, name->written))
            return escape_of(name->meant, strlen(name->written));
    return none;
}

static struct escape read_one(struct blob text)
{
    switch (text.size > 1 ? text.data[0] : 0) {
    case '%':
        return read_byte(text, 1);
    case '\\':
        return read_backslash(text);
    case '&':
        return read_entity(text);
    case '\n': /* This is how a server-sent event holds a line break. */
        return has(text, 1, "data:") ? escape_of('\n', 6) : none;
    default:
        return none;
    }
}

/* Undoes the kind of escape with which `text` starts, and reads an escape from the result. */
static struct escape read_inner(struct blob text)
{
    char plain[INNER_SIZE_MAX];
    size_t ends[INNER_SIZE_MAX + 1] = {0}, count = 0;

    for (size_t at = 0; count < sizeof(plain) && at < text.size; ends[++count] = at) {
        struct blob rest = {text.data + at, text.size - at};
        struct escape outer = *rest.data == *text.data ? read_one(rest) : none;

        plain[count] = (char)(outer.count == 1 ? outer.bytes[0] : *rest.data);
        at += outer.count == 1 ? outer.size : 1;
    }
    struct escape inner = read_one((struct blob){plain, count});
    inner.size = ends[inner.size];
    return inner;
}

size_t escapes_read(struct blob text, struct escape out[2])
{
    text.size = MIN(text.size, ESCAPE_SIZE_MAX);
    out[0] = read_one(text);
    if (out[0].size == 0)
        return 0;
    bool nests = out[0].bytes[0] == '%' || out[0].bytes[0] == '\\' || out[0].bytes[0] == '&';
    out[1] = nests ? read_inner(text) : none;
    return out[1].size > 0 ? 2 : 1;
}
