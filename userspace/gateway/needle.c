#include "gateway/needle.h"

#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "gateway/escape.h"

/* Anything shorter turns up in base64 by chance. */
#define BASE64_VALUE_MIN 8
#define RING (ESCAPE_SIZE_MAX + 1)

enum {
    IN_PLAIN = 1,  /* may be part of a match of the value itself */
    IN_BASE64 = 2, /* or of its base64 */
    DIGIT = 4,
    SPACE = 8,
    ESCAPE = 16, /* may start one */
};

static uint8_t classes[256];

static void mark(const char *bytes, uint8_t class)
{
    for (; *bytes; bytes++)
        classes[(uint8_t)*bytes] |= class;
}

__attribute__((constructor)) static void fill_classes(void)
{
    for (int byte = 0; byte < 256; byte++)
        classes[byte] = is_separator((char)byte) ? 0 : IN_PLAIN;
    mark(LETTERS_AND_DIGITS "+/-_", IN_BASE64 | DIGIT);
    mark(" \t\r\n", IN_BASE64 | SPACE);
    mark("%\\&\n", IN_BASE64 | ESCAPE);
    mark("#;:", IN_BASE64);
}

bool is_base64_digit(char byte)
{
    return classes[(uint8_t)byte] & DIGIT;
}

static int add_form(struct arena *arena, struct needle *needle, size_t length, bool base64)
{
    struct form form = {.length = length, .words = (length + 63) / 64, .base64 = base64};

    NEED(form.masks = arena_alloc(arena, 256 * form.words, sizeof(uint64_t)));
    needle->forms[needle->form_count++] = form;
    return 0;
}

static void allow(struct form *form, size_t place, char byte)
{
    form->masks[(uint8_t)byte * form->words + place / 64] |= 1ULL << place % 64;
}

/* The first and the last digit also hold bits of the value's neighbours, which may be anything. */
static void fill_base64(struct form *form, struct blob value, size_t foreign_bits)
{
    static const char digits[] = UPPER_CASE LOWER_CASE DIGITS "+/";

    for (size_t place = 0; place < form->length; place++) {
        unsigned known = 0, unknown = 0;

        for (size_t bit = place * 6; bit < place * 6 + 6; bit++) {
            size_t at = bit - foreign_bits;
            bool own = bit >= foreign_bits && at / 8 < value.size;

            known = known << 1 | (own && (uint8_t)value.data[at / 8] >> (7 - at % 8) & 1);
            unknown = unknown << 1 | !own;
        }
        for (unsigned rest = 0; rest <= unknown; rest++) {
            unsigned digit = known | (rest & unknown);

            allow(form, place, digits[digit]);
            if (digit >= 62)
                allow(form, place, "-_"[digit - 62]);
        }
    }
}

int needle_make(struct arena *arena, struct blob value, struct needle *out)
{
    struct needle needle = {0};

    TRY(add_form(arena, &needle, value.size, false));
    for (size_t place = 0; place < value.size; place++) {
        allow(needle.forms, place, value.data[place]);
        if (value.data[place] == ' ')
            allow(needle.forms, place, '+');
    }
    for (size_t bits = 0; bits < 6 && value.size >= BASE64_VALUE_MIN; bits += 2) {
        TRY(add_form(arena, &needle, (bits + value.size * 8 + 5) / 6, true));
        fill_base64(&needle.forms[needle.form_count - 1], value, bits);
    }
    *out = needle;
    return 0;
}

size_t needle_reach(const struct needle *needle)
{
    return needle->forms[needle->form_count - 1].length * ESCAPE_SIZE_MAX;
}

struct search {
    struct arena *arena;
    const struct form *form;
    struct blob text;
    /* A state has a bit for each length of a match that ends where the search stands. */
    uint64_t *state, *scratch;
    uint64_t *ring; /* the states with which escapes arrive at the positions ahead */
};

static inline void step(const struct form *form, size_t words, uint64_t *state, uint8_t byte)
{
    const uint64_t *mask = form->masks + byte * words;
    uint64_t carry = 1;

    if (form->base64 && classes[byte] & SPACE)
        return;
    for (size_t i = 0; i < words; i++) {
        uint64_t before = state[i];

        state[i] = (before << 1 | carry) & mask[i];
        carry = before >> 63;
    }
}

/*
 * An escape is read both as one and as its own characters, or else a '%' that a sandbox put before
 * the value would hide it. `awaited` has a bit for each slot of the ring that is in use.
 */
static uint32_t follow_escapes(const struct search *search, struct span rest, uint32_t awaited)
{
    size_t words = search->form->words;
    struct escape escapes[2];
    size_t count =
        escapes_read((struct blob){search->text.data + rest.start, rest.end - rest.start}, escapes);

    for (const struct escape *escape = escapes; escape < escapes + count; escape++) {
        size_t slot = (rest.start + escape->size) % RING;
        uint64_t *arrival = search->ring + slot * words;

        memcpy(search->scratch, search->state, words * sizeof(uint64_t));
        for (size_t i = 0; i < escape->count; i++)
            step(search->form, words, search->scratch, escape->bytes[i]);
        for (size_t i = 0; i < words; i++)
            arrival[i] = search->scratch[i] | (awaited >> slot & 1 ? arrival[i] : 0);
        awaited |= 1U << slot;
    }
    return awaited;
}

/* Steps up to an escape or the end of a match. `words` is constant where it is small. */
static inline __attribute__((always_inline)) size_t
sprint(const struct search *search, size_t words, uint64_t *state, struct span rest)
{
    const struct form form = *search->form;
    const uint8_t *text = (const uint8_t *)search->text.data;
    uint64_t whole = 1ULL << (form.length - 1) % 64;
    size_t at = rest.start;

    while (at < rest.end && !(classes[text[at]] & ESCAPE) && !(state[words - 1] & whole))
        step(&form, words, state, text[at++]);
    return at;
}

/* Most keys fit two words, and go twice as fast in registers. */
static size_t pass_plain_bytes(const struct search *search, struct span rest)
{
    size_t words = search->form->words;
    uint64_t local[2];

    if (words > COUNT(local))
        return sprint(search, words, search->state, rest);
    local[0] = search->state[0], local[1] = search->state[words - 1];
    size_t at = words == 1 ? sprint(search, 1, local, rest) : sprint(search, 2, local, rest);
    search->state[words - 1] = local[1], search->state[0] = local[0];
    return at;
}

/* Adds the end of each match within `part` to `ends`, if given. Returns 1 if one ends with it. */
static int scan(const struct search *search, struct span part, spans *ends)
{
    const struct form *form = search->form;
    uint64_t *state = search->state, whole = 1ULL << (form->length - 1) % 64;
    size_t words = form->words, last_end = 0;
    uint32_t awaited = 0;

    memset(state, 0, words * sizeof(uint64_t));
    for (size_t at = part.start; at < part.end;) {
        struct span rest = {at, part.end};
        uint8_t byte = search->text.data[at];

        if (classes[byte] & ESCAPE)
            awaited = follow_escapes(search, rest, awaited);
        if (awaited || classes[byte] & ESCAPE)
            step(form, words, state, byte), at++;
        else
            at = pass_plain_bytes(search, rest);
        for (size_t i = 0; awaited >> at % RING & 1 && i < words; i++)
            state[i] |= search->ring[at % RING * words + i];
        awaited &= ~(1U << at % RING);
        if (!(state[words - 1] & whole))
            continue;
        state[words - 1] &= ~whole;
        last_end = at;
        if (ends)
            TRY(VEC_PUSH(search->arena, ends, (struct span){part.start, at}));
    }
    return last_end == part.end;
}

/* The shortest match of "/a" in "\/a" leaves a backslash, which would break the JSON round it. */
static size_t include_escape(struct blob text, size_t least, size_t start)
{
    for (size_t at = MAX(least, start - MIN(start, ESCAPE_SIZE_MAX)); at < start; at++) {
        struct escape escapes[2];
        size_t count = escapes_read((struct blob){text.data + at, start + 1 - at}, escapes);

        if (count > 0 && escapes[count - 1].size == start + 1 - at &&
            escapes[count - 1].bytes[0] == (uint8_t)text.data[start])
            return at;
    }
    return start;
}

/* A scan tells only where a match ends. This finds the shortest text before that which holds it. */
static size_t find_start(const struct search *search, struct span match)
{
    size_t most = match.end - match.start, too_short = search->form->length - 1, enough = 0;

    for (size_t stride = 1; !enough || enough - too_short > 1; stride *= 2) {
        size_t size = enough ? (too_short + enough) / 2 : MIN(too_short + stride, most);

        if (size == most || scan(search, (struct span){match.end - size, match.end}, NULL))
            enough = size;
        else
            too_short = size;
    }
    return include_escape(search->text, match.start, match.end - enough);
}

/* The next run of bytes that could all be part of a match, and is long enough for one. */
static bool next_run(const struct form *form, struct blob text, struct span *run)
{
    const uint8_t *bytes = (const uint8_t *)text.data;
    uint8_t class = form->base64 ? IN_BASE64 : IN_PLAIN;

    for (size_t start = run->end; start + form->length <= text.size;) {
        size_t end = start + form->length, at = end;

        while (at > start && classes[bytes[at - 1]] & class)
            at--;
        if (at > start) {
            start = at;
            continue;
        }
        while (end < text.size && classes[bytes[end]] & class)
            end++;
        *run = (struct span){start, end};
        return true;
    }
    return false;
}

static int find_form(struct arena *arena, const struct form *form, struct blob text, spans *out)
{
    SCOPED_FREE uint64_t *states = NULL;
    size_t first = out->count;
    struct span run = {0};

    if (!next_run(form, text, &run))
        return 0;
    NEED(states = malloc((RING + 2) * form->words * sizeof(uint64_t)));
    const struct search search = {
        arena, form, text, states, states + form->words, states + 2 * form->words};
    do
        TRY(scan(&search, run, out));
    while (next_run(form, text, &run));
    for (size_t i = first; i < out->count; i++)
        out->at[i].start = find_start(&search, out->at[i]);
    return 0;
}

int needle_find(struct arena *arena, const struct needle *needle, struct blob text, spans *out)
{
    for (size_t i = 0; i < needle->form_count; i++)
        TRY(find_form(arena, &needle->forms[i], text, out));
    return 0;
}
