#include "gateway/scrub.h"

#include <string.h>
#include <sys/param.h>

#include "gateway/cursor.h"

/* Where the longest tail starts that is less than a whole secret and the start of one. */
static size_t undecided_tail(const swaps *list, struct blob text, size_t from)
{
    size_t first = text.size;

    VEC_EACH (swap, list) {
        size_t at = MAX(from, text.size - MIN(text.size, swap->from.size - 1));

        for (; at < first; at++)
            if (text.data[at] == swap->from.data[0] &&
                memcmp(text.data + at, swap->from.data, text.size - at) == 0)
                first = at;
    }
    return first;
}

/* The leftmost match from `*at` on that starts before `limit`, and of those the longest. */
static const struct swap *find(const swaps *list, struct blob text, size_t limit, size_t *at)
{
    /* Looking a short way at a time keeps a text that is full of one secret linear. */
    for (size_t window; *at < limit; *at += window) {
        const struct swap *best = NULL;
        size_t offset = window = MIN(limit - *at, 4096);

        VEC_EACH (swap, list) {
            size_t reach = MIN(text.size - *at, MIN(offset, window - 1) + swap->from.size);
            const char *match = memmem(text.data + *at, reach, swap->from.data, swap->from.size);
            size_t found = match ? (size_t)(match - text.data) - *at : SIZE_MAX;

            if (found < offset || (found == offset && best && swap->from.size > best->from.size)) {
                best = swap;
                offset = found;
            }
        }
        if (best) {
            *at += offset;
            return best;
        }
    }
    return NULL;
}

static int put_swap(const struct swap *swap, bool same_length, struct evbuffer *out)
{
    size_t size = same_length ? MIN(swap->to.size, swap->from.size) : swap->to.size;

    NEED(evbuffer_add(out, swap->to.data, size) == 0);
    for (; same_length && size < swap->from.size; size++)
        NEED(evbuffer_add(out, "_", 1) == 0);
    return 0;
}

static int scrub(const struct scrubber *scrubber, struct blob text, bool whole,
                 struct evbuffer *out, size_t *used)
{
    size_t done = 0, limit = whole ? text.size : undecided_tail(&scrubber->swaps, text, 0);

    for (;;) {
        size_t at = done;
        const struct swap *swap = find(&scrubber->swaps, text, limit, &at);

        NEED(evbuffer_add(out, text.data + done, at - done) == 0);
        if (!swap)
            break;
        TRY(put_swap(swap, scrubber->framing != SCRUB_UNFRAMED, out));
        done = at + swap->from.size;
        if (done > limit)
            limit = undecided_tail(&scrubber->swaps, text, done);
    }
    *used = limit;
    return 0;
}

/* Returns the size of a frame's header, or 0 if it is not all there. */
static size_t read_frame_header(struct scrubber *scrubber, struct blob text)
{
    struct cursor cursor = {.at = (const uint8_t *)text.data, .left = text.size};
    uint64_t length;

    cursor_take(&cursor, 1);
    if (scrubber->framing == SCRUB_GRPC) {
        length = cursor_number(&cursor, 4);
    } else {
        length = cursor_number(&cursor, 1) & 0x7f;
        if (length >= 126)
            length = cursor_number(&cursor, length == 126 ? 2 : 8);
    }
    if (cursor.failed)
        return 0;
    scrubber->frame_left = length;
    return text.size - cursor.left;
}

static int scrub_frame(struct scrubber *scrubber, struct blob text, bool ended,
                       struct evbuffer *out, size_t *used)
{
    if (scrubber->frame_left == 0) {
        *used = read_frame_header(scrubber, text);
        NEED(evbuffer_add(out, text.data, *used) == 0);
        return *used == 0 && ended ? scrub(scrubber, text, true, out, used) : 0;
    }
    text.size = MIN(text.size, scrubber->frame_left);
    TRY(scrub(scrubber, text, ended || text.size == scrubber->frame_left, out, used));
    scrubber->frame_left -= *used;
    return 0;
}

int scrub_stream(struct scrubber *scrubber, struct evbuffer *in, bool ended, struct evbuffer *out)
{
    for (size_t used = 1; used > 0 && !buffer_is_empty(in); evbuffer_drain(in, used)) {
        struct blob text = {(const char *)evbuffer_pullup(in, -1), evbuffer_get_length(in)};

        NEED(text.data);
        if (scrubber->framing == SCRUB_UNFRAMED)
            TRY(scrub(scrubber, text, ended, out, &used));
        else
            TRY(scrub_frame(scrubber, text, ended, out, &used));
    }
    return 0;
}

int scrub_text(struct arena *arena, const swaps *list, const char **text)
{
    struct blob whole = {*text, strlen(*text)};
    size_t at = 0;

    if (!find(list, whole, whole.size, &at))
        return 0;
    struct evbuffer *out = evbuffer_new();
    NEED(out);
    char *copy = NULL;
    if (scrub(&(struct scrubber){.swaps = *list}, whole, true, out, &at) == 0)
        copy = arena_alloc(arena, evbuffer_get_length(out) + 1, 1);
    if (copy)
        evbuffer_remove(out, copy, evbuffer_get_length(out));
    evbuffer_free(out);
    NEED(copy);
    *text = copy;
    return 0;
}
