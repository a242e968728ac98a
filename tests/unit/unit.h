/* What the unit tests share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* cmocka has a macro of this name too. */
#undef fail

#include "base/arena.h"
#include "base/text.h"

#define TEST(name) static void name(void **state __attribute__((unused)))

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) < 0)                                                                            \
            assert_string_equal(error_message(), "");                                              \
    } while (0)

/* The call fails, and its message holds `words`. */
#define assert_refused(call, words)                                                                \
    do {                                                                                           \
        assert_true((call) < 0);                                                                   \
        if (!strstr(error_message(), words))                                                       \
            assert_string_equal(error_message(), words);                                           \
    } while (0)

/* A seeded generator that gives the same numbers everywhere. */
static inline unsigned pick(uint64_t *seed, size_t below)
{
    *seed = *seed * 6364136223846793005ULL + 1442695040888963407ULL;
    return (*seed >> 33) % below;
}
