#include "gateway/scrub.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

/* In a live stream, a line that ends in fewer base64 digits is not taken for wrapped base64. */
#define WRAPPED_DIGITS_MIN 16

struct match {
    struct span span;
    struct echo *echo;
};

typedef VEC(struct match) matches;

static bool ends_in_base64(struct blob text, size_t end, bool live)
{
    size_t digits = 0;
    bool capital = false;

    /* The hashes, ids and paths with which a line of a log may end seldom have a capital. */
    for (; digits < end && is_base64_digit(text.data[end - digits - 1]); digits++)
        capital |= isupper((unsigned char)text.data[end - digits - 1]) != 0;
    return live ? digits >= WRAPPED_DIGITS_MIN && capital : digits > 0;
}

static bool is_base64_line(struct blob text, struct span line)
{
    size_t at = line.start;

    if (line.end - at >= 5 && memcmp(text.data + at, "data:", 5) == 0)
        at += 5;
    while (at < line.end && isblank((unsigned char)text.data[at]))
        at++;
    while (at < line.end && is_base64_digit(text.data[at]))
        at++;
    return at == line.end;
}

/* No match that is still incomplete can start before this: the last line, or the base64 in it. */
static size_t settled_size(const struct scrubber *scrubber, struct blob text, size_t added)
{
    size_t least = MAX(scrubber->sent, text.size - MIN(text.size, SCRUB_WINDOW));

    /* A long line is then not read again with each of its pieces. */
    while (added > 0 && !is_separator(text.data[text.size - added]))
        added--;
    if (added == 0)
        return least;
    for (size_t end = text.size;;) {
        struct span line = {end, end};

        while (line.start > least && !is_separator(text.data[line.start - 1]))
            line.start--;
        end = line.start;
        end -= end > least && text.data[end - 1] == '\n';
        end -= end > least && text.data[end - 1] == '\r';
        if (end == line.start || !is_base64_line(text, line) ||
            !ends_in_base64(text, end, scrubber->live))
            return line.start;
    }
}

static int compare_matches(const void *left, const void *right)
{
    const struct span *a = left, *b = right;

    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    return (a->end < b->end) - (a->end > b->end);
}

/* From left to right, and of those that start together the longest first. */
static int find_all(struct arena *arena, const echoes *list, struct blob text, matches *out)
{
    VEC_EACH (echo, list) {
        spans found = {0};

        TRY(needle_find(arena, echo->needle, text, &found));
        VEC_EACH (span, &found)
            TRY(VEC_PUSH(arena, out, (struct match){*span, echo}));
    }
    if (out->count > 1)
        qsort(out->at, out->count, sizeof(*out->at), compare_matches);
    return 0;
}

/* Exactly `size` bytes: `text`, cut or padded. */
static int put_fitted(struct evbuffer *out, const char *text, size_t size)
{
    size_t used = MIN(strlen(text), size);

    NEED(evbuffer_add(out, text, used) == 0);
    for (; used < size; used++)
        NEED(evbuffer_add(out, "_", 1) == 0);
    return 0;
}

/* Writes `*part` of `text`, whose end moves on to that of a match which starts within it. */
static int put_replaced(const matches *found, bool same_length, struct blob text, struct span *part,
                        struct evbuffer *out)
{
    size_t done = part->start;

    VEC_EACH (match, found) {
        size_t start = MAX(match->span.start, done);
        /* One replacement stands for all the matches that overlap. */
        bool overlaps = match->span.start < done && done > part->start;
        const char *replacement = overlaps ? "" : match->echo->replacement;

        if (match->span.start >= part->end)
            break;
        if (match->span.end <= done)
            continue;
        match->echo->caught = true;
        NEED(evbuffer_add(out, text.data + done, start - done) == 0);
        TRY(put_fitted(out, replacement,
                       same_length ? match->span.end - start : strlen(replacement)));
        done = match->span.end;
        part->end = MAX(part->end, done);
    }
    NEED(evbuffer_add(out, text.data + done, part->end - done) == 0);
    return 0;
}

static int scrub(const struct scrubber *scrubber, struct blob text, struct span *part,
                 struct evbuffer *out)
{
    SCOPED_ARENA scratch = {0};
    matches found = {0};

    TRY(find_all(&scratch, &scrubber->echoes, text, &found));
    return put_replaced(&found, scrubber->same_length, text, part, out);
}

int scrub_blob(const struct scrubber *scrubber, struct blob text, struct evbuffer *out)
{
    return scrub(scrubber, text, &(struct span){0, text.size}, out);
}

static size_t longest_reach(const echoes *list)
{
    size_t reach = 0;

    VEC_EACH (echo, list)
        reach = MAX(reach, needle_reach(echo->needle));
    return reach;
}

/* Base64 in very short lines is passed on. A copy is kept, to still catch the secret's end. */
static size_t context_size(struct blob sent, size_t most)
{
    size_t size = 0;

    for (; size < MIN(sent.size, most); size++) {
        char byte = sent.data[sent.size - size - 1];

        if (!is_base64_digit(byte) && !isspace((unsigned char)byte))
            break;
    }
    return size;
}

int scrub_stream(struct scrubber *scrubber, struct evbuffer *in, size_t size, bool ends,
                 struct evbuffer *out)
{
    if (size == 0 && !ends)
        return 0;
    if (!scrubber->held)
        NEED(scrubber->held = evbuffer_new());
    NEED(evbuffer_remove_buffer(in, scrubber->held, size) == (int)size);
    if (buffer_is_empty(scrubber->held))
        return 0;
    struct blob text = {(const char *)evbuffer_pullup(scrubber->held, -1),
                        evbuffer_get_length(scrubber->held)};
    NEED(text.data);
    struct span part = {scrubber->sent, ends ? text.size : settled_size(scrubber, text, size)};
    size_t reach = longest_reach(&scrubber->echoes);

    text.size = MIN(text.size, part.end + reach);
    if (part.end > part.start)
        TRY(scrub(scrubber, text, &part, out));
    scrubber->sent = ends ? 0 : context_size((struct blob){text.data, part.end}, reach);
    evbuffer_drain(scrubber->held, part.end - scrubber->sent);
    return 0;
}

int scrub_text(struct arena *arena, const echoes *list, const char **text)
{
    struct blob whole = {*text, strlen(*text)};
    SCOPED_ARENA scratch = {0};
    matches found = {0};

    TRY(find_all(&scratch, list, whole, &found));
    if (found.count == 0)
        return 0;
    SCOPED_BUFFER out = evbuffer_new();
    NEED(out);
    TRY(put_replaced(&found, false, whole, &(struct span){0, whole.size}, out));
    NEED(*text = buffer_take_text(arena, out));
    return 0;
}
