#include "policy/compile/sieve.h"

#include <string.h>

/* Rows that may be looked through, for all states together. */
#define ROWS_MAX 4096

/* Any would do. UTF-8 never has this one, so it leads where most first bytes do. */
#define USUAL_BYTE 0xff

struct sifter {
    const struct automaton *automaton;
    uint16_t *queue;
    uint16_t *seen_from; /* for each state, the last one whose search reached it */
    size_t rows_left;
};

static uint16_t follow(const struct sifter *sifter, uint16_t state, int byte)
{
    return sifter->automaton->rows.at[state].next[byte] & ~BLY_STATE_IDLE;
}

/* Whether a name that ends in `state` matches nothing, and leads to `home`. */
static bool comes_home(const struct sifter *sifter, uint16_t state, uint16_t home)
{
    static const struct bly_node none;
    const struct automaton *automaton = sifter->automaton;
    uint16_t node = automaton->rows.at[state].next[BLY_COLUMN_NODE];

    return follow(sifter, state, '/') == home &&
           memcmp(automaton->nodes.at[node].rule, none.rule, sizeof(none.rule)) == 0;
}

/*
 * Adds what the sieve must hold for `state` to rest: each unusual first byte, and each last byte
 * with which another name could matter. False if it cannot rest.
 */
static bool widen(struct sifter *sifter, uint16_t state, struct bly_sieve *sieve)
{
    uint16_t usual = follow(sifter, state, USUAL_BYTE);
    size_t count = 0;

    if (!comes_home(sifter, usual, state))
        return false;
    for (int byte = 1; byte < 256; byte++)
        if (byte != '/' && follow(sifter, state, byte) != usual)
            sieve->first |= bly_sieve_bit(byte);
    sifter->seen_from[sifter->queue[count++] = usual] = state;
    for (size_t done = 0; done < count; done++, sifter->rows_left--) {
        if (sifter->rows_left == 0)
            return false;
        for (int byte = 1; byte < 256; byte++) {
            uint16_t reached = follow(sifter, sifter->queue[done], byte);

            if (byte == '/' || reached == usual)
                continue;
            if (!comes_home(sifter, reached, state))
                sieve->last |= bly_sieve_bit(byte);
            if (sifter->seen_from[reached] != state)
                sifter->seen_from[sifter->queue[count++] = reached] = state;
        }
    }
    return true;
}

int sieve_make(struct arena *scratch, struct automaton *automaton)
{
    size_t count = automaton->rows.count;
    struct sifter sifter = {automaton, arena_alloc(scratch, count, sizeof(uint16_t)),
                            arena_alloc(scratch, count, sizeof(uint16_t)), ROWS_MAX};
    uint16_t *flags = arena_alloc(scratch, count + 2, sizeof(*flags));

    NEED(sifter.queue && sifter.seen_from && flags);
    flags[BLY_STATE_DEAD] = BLY_STATE_RESTS;
    for (size_t state = BLY_STATE_START; state < count; state++) {
        struct bly_sieve wider = automaton->sieve;

        if (widen(&sifter, state, &wider)) {
            automaton->sieve = wider;
            flags[state] = BLY_STATE_RESTS;
        }
    }
    automaton->sieve.start_rests = flags[BLY_STATE_START];
    VEC_EACH (row, &automaton->rows)
        row->next['/'] |= flags[row->next['/']];
    return 0;
}
