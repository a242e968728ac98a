#include "gateway/needle.h"

#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "gateway/escape.h"

/* Anything shorter turns up in base64 by chance. */
#define BASE64_VALUE_MIN 8
#define ALIGNMENTS ((size_t)3)
/* The most that fits one word in base64. */
#define TAIL_SIZE 47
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

static int pattern_make(struct arena *arena, size_t sequences, size_t longest, struct pattern *out)
{
    size_t words = sequences * ((longest + 63) / 64);
    uint64_t *bits = arena_alloc(arena, (2 + 256) * words, sizeof(uint64_t));

    NEED(bits);
    *out = (struct pattern){words, longest, bits, bits + words, bits + 2 * words, sequences > 1};
    return 0;
}

static void set_bit(uint64_t *words, size_t place)
{
    words[place / 64] |= 1ULL << place % 64;
}

static void allow(struct pattern *pattern, size_t place, char byte)
{
    set_bit(pattern->masks + (uint8_t)byte * pattern->words, place);
}

static void add_sequence(struct pattern *pattern, size_t first, size_t length)
{
    set_bit(pattern->firsts, first);
    set_bit(pattern->lasts, first + length - 1);
    pattern->length = MIN(pattern->length, length);
}

static int make_plain(struct arena *arena, struct blob value, struct pattern *out)
{
    TRY(pattern_make(arena, 1, value.size, out));
    add_sequence(out, 0, value.size);
    for (size_t place = 0; place < value.size; place++) {
        allow(out, place, value.data[place]);
        if (value.data[place] == ' ')
            allow(out, place, '+');
    }
    return 0;
}

/* The first and the last digit also hold bits of the value's neighbours, which may be anything. */
static void add_base64(struct pattern *pattern, size_t first, struct blob value,
                       size_t foreign_bits)
{
    static const char digits[] = UPPER_CASE LOWER_CASE DIGITS "+/";
    size_t length = (foreign_bits + value.size * 8 + 5) / 6;

    add_sequence(pattern, first, length);
    for (size_t place = 0; place < length; place++) {
        unsigned known = 0, unknown = 0;

        for (size_t bit = place * 6; bit < place * 6 + 6; bit++) {
            size_t at = bit - foreign_bits;
            bool own = bit >= foreign_bits && at / 8 < value.size;

            known = known << 1 | (own && (uint8_t)value.data[at / 8] >> (7 - at % 8) & 1);
            unknown = unknown << 1 | !own;
        }
        for (unsigned rest = 0; rest <= unknown; rest++) {
            unsigned digit = known | (rest & unknown);

            allow(pattern, first + place, digits[digit]);
            if (digit >= 62)
                allow(pattern, first + place, "-_"[digit - 62]);
        }
    }
}

static int make_base64(struct arena *arena, struct blob value, struct pattern *out)
{
    TRY(pattern_make(arena, ALIGNMENTS, (4 + value.size * 8 + 5) / 6, out));
    for (size_t i = 0; i < ALIGNMENTS; i++)
        add_base64(out, i * out->words / ALIGNMENTS * 64, value, 2 * i);
    return 0;
}

static int add_form(struct arena *arena, struct needle *needle, struct blob value,
                    int (*make)(struct arena *arena, struct blob value, struct pattern *out))
{
    struct form *form = &needle->forms[needle->form_count++];

    TRY(make(arena, value, &form->whole));
    form->tail = form->whole;
    if (value.size <= TAIL_SIZE)
        return 0;
    return make(arena, (struct blob){value.data + value.size - TAIL_SIZE, TAIL_SIZE}, &form->tail);
}

int needle_make(struct arena *arena, struct blob value, struct needle *out)
{
    struct needle needle = {0};

    TRY(add_form(arena, &needle, value, make_plain));
    if (value.size >= BASE64_VALUE_MIN)
        TRY(add_form(arena, &needle, value, make_base64));
    *out = needle;
    return 0;
}

void needle_drop_tail(struct needle *needle)
{
    ARRAY_EACH (form, needle->forms)
        form->tail = form->whole;
}

static size_t reach_of(const struct form *form)
{
    return (form->whole.length + 1) * ESCAPE_SIZE_MAX;
}

size_t needle_reach(const struct needle *needle)
{
    return reach_of(&needle->forms[needle->form_count - 1]);
}

struct search {
    struct arena *arena;
    const struct pattern *pattern;
    struct blob text;
    /* A state has a bit for each partial match that ends where the search stands. */
    uint64_t *state, *scratch;
    uint64_t *ring; /* the states with which escapes arrive at the positions ahead */
};

static uint8_t class_of(const struct pattern *pattern)
{
    return pattern->base64 ? IN_BASE64 : IN_PLAIN;
}

static void step(const struct pattern *pattern, uint64_t *state, uint8_t byte)
{
    const uint64_t *mask = pattern->masks + byte * pattern->words;
    uint64_t carry = 0;

    if (pattern->base64 && classes[byte] & SPACE)
        return;
    for (size_t i = 0; i < pattern->words; i++) {
        uint64_t before = state[i];

        state[i] = (before << 1 | carry | pattern->firsts[i]) & mask[i];
        carry = before >> 63;
    }
}

/*
 * An escape is read both as one and as its own characters, or else a '%' that a sandbox put before
 * the value would hide it. `awaited` has a bit for each slot of the ring that is in use.
 */
static uint32_t follow_escapes(const struct search *search, struct span rest, uint32_t awaited)
{
    size_t words = search->pattern->words;
    struct escape escapes[2];
    size_t count =
        escapes_read((struct blob){search->text.data + rest.start, rest.end - rest.start}, escapes);

    for (const struct escape *escape = escapes; escape < escapes + count; escape++) {
        size_t slot = (rest.start + escape->size) % RING;
        uint64_t *arrival = search->ring + slot * words;

        memcpy(search->scratch, search->state, words * sizeof(uint64_t));
        for (size_t i = 0; i < escape->count; i++)
            step(search->pattern, search->scratch, escape->bytes[i]);
        for (size_t i = 0; i < words; i++)
            arrival[i] = search->scratch[i] | (awaited >> slot & 1 ? arrival[i] : 0);
        awaited |= 1U << slot;
    }
    return awaited;
}

/* These two are step() for a tail, in registers. They stop at a match, and at any other byte. */
static size_t pass_plain(const struct search *search, struct span rest)
{
    const uint8_t *text = (const uint8_t *)search->text.data;
    const uint64_t *masks = search->pattern->masks, last = *search->pattern->lasts;
    uint64_t state = *search->state;
    size_t at = rest.start;

    while (at < rest.end && (classes[text[at]] & (IN_PLAIN | ESCAPE)) == IN_PLAIN &&
           !(state & last))
        state = (state * 2 + 1) & masks[text[at++]];
    *search->state = state;
    return at;
}

static size_t pass_digits(const struct search *search, struct span rest)
{
    const uint8_t *text = (const uint8_t *)search->text.data;
    const uint64_t *masks = search->pattern->masks, *lasts = search->pattern->lasts;
    uint64_t a = search->state[0], b = search->state[1], c = search->state[2];
    size_t at = rest.start;

    while (at < rest.end && classes[text[at]] & DIGIT &&
           !((a & lasts[0]) | (b & lasts[1]) | (c & lasts[2]))) {
        const uint64_t *mask = masks + text[at++] * ALIGNMENTS;

        a = (a * 2 + 1) & mask[0], b = (b * 2 + 1) & mask[1], c = (c * 2 + 1) & mask[2];
    }
    search->state[0] = a, search->state[1] = b, search->state[2] = c;
    return at;
}

/* Takes one byte or more, and returns where it then stands. */
static size_t advance(const struct search *search, struct span rest, uint32_t *awaited)
{
    const struct pattern *pattern = search->pattern;
    uint8_t byte = search->text.data[rest.start];
    size_t at = rest.start + 1;

    if (classes[byte] & ESCAPE)
        *awaited = follow_escapes(search, rest, *awaited);
    step(pattern, search->state, byte);
    if (!*awaited && pattern->words == (pattern->base64 ? ALIGNMENTS : 1))
        return (pattern->base64 ? pass_digits : pass_plain)(search, (struct span){at, rest.end});
    for (size_t i = 0; *awaited >> at % RING & 1 && i < pattern->words; i++)
        search->state[i] |= search->ring[at % RING * pattern->words + i];
    *awaited &= ~(1U << at % RING);
    return at;
}

static bool take_match(const struct search *search)
{
    uint64_t matched = 0;

    for (size_t i = 0; i < search->pattern->words; i++) {
        matched |= search->state[i] & search->pattern->lasts[i];
        search->state[i] &= ~search->pattern->lasts[i];
    }
    return matched;
}

/*
 * Reads `*part` as far as a byte that no match holds, and ends it there. Adds the end of each match
 * to `ends`, if given. Returns 1 if one ends with the part.
 */
static int scan(const struct search *search, struct span *part, spans *ends)
{
    size_t at = part->start;
    uint32_t awaited = 0;
    bool matched = false;

    memset(search->state, 0, search->pattern->words * sizeof(uint64_t));
    while (at < part->end && classes[(uint8_t)search->text.data[at]] & class_of(search->pattern)) {
        at = advance(search, (struct span){at, part->end}, &awaited);
        matched = take_match(search);
        if (matched && ends)
            TRY(VEC_PUSH(search->arena, ends, (struct span){part->start, at}));
    }
    part->end = at;
    return matched;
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
    size_t most = match.end - match.start, too_short = search->pattern->length - 1, enough = 0;

    for (size_t stride = 1; !enough || enough - too_short > 1; stride *= 2) {
        size_t size = enough ? (too_short + enough) / 2 : MIN(too_short + stride, most);

        if (size == most || scan(search, &(struct span){match.end - size, match.end}, NULL))
            enough = size;
        else
            too_short = size;
    }
    return include_escape(search->text, match.start, match.end - enough);
}

/* Looks for the whole in what leads up to each of `tails`, and reads no part of the text twice. */
static int confirm(const struct search *search, const spans *tails, size_t reach, spans *out)
{
    size_t first = out->count;

    for (size_t i = 0; i < tails->count; i++) {
        struct span part = tails->at[i];
        size_t run = part.start;

        part.start = MAX(run, part.end - MIN(part.end, reach));
        while (i + 1 < tails->count && tails->at[i + 1].start == run &&
               tails->at[i + 1].end <= part.end + reach)
            part.end = tails->at[++i].end;
        TRY(scan(search, &part, out));
    }
    for (size_t i = first; i < out->count; i++)
        out->at[i].start = find_start(search, out->at[i]);
    return 0;
}

/* The start of the next run of bytes that is long enough for a match, or the end of the text. */
static size_t next_run(const struct pattern *pattern, struct blob text, size_t start)
{
    while (start + pattern->length <= text.size) {
        size_t at = start + pattern->length;

        while (at > start && classes[(uint8_t)text.data[at - 1]] & class_of(pattern))
            at--;
        if (at == start)
            return start;
        start = at;
    }
    return text.size;
}

static int find_form(struct arena *arena, const struct form *form, struct blob text, spans *out)
{
    struct span run = {next_run(&form->whole, text, 0), text.size};
    size_t words = form->whole.words;
    spans tails = {0};

    if (run.start == text.size)
        return 0;
    SCOPED_FREE uint64_t *states = malloc((RING + 2) * words * sizeof(uint64_t));
    NEED(states);
    struct search search = {arena, &form->tail, text, states, states + words, states + 2 * words};

    for (; run.start < text.size;
         run = (struct span){next_run(&form->whole, text, run.end), text.size})
        TRY(scan(&search, &run, &tails));
    search.pattern = &form->whole;
    return confirm(&search, &tails, reach_of(form), out);
}

int needle_find(struct arena *arena, const struct needle *needle, struct blob text, spans *out)
{
    for (size_t i = 0; i < needle->form_count; i++)
        TRY(find_form(arena, &needle->forms[i], text, out));
    return 0;
}
