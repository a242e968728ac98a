/* Lines of an audit log. Chained, any text passes the check, and none does with a byte changed. */
#include "telemetry/chain.h"

#include "base/arena.h"
#include "fuzz.h"

static void chain_and_edit(struct arena *arena, struct chain_check *check, const char *text,
                           size_t place)
{
    struct chain_head head = check->head;
    char suffix[CHAIN_SUFFIX_MAX];

    chain_extend(&head, blob_of(arena_printf(arena, "{%s}", text)), suffix);
    char *line = arena_printf(arena, "{%s%s", text, suffix);
    struct blob whole = {line, strlen(line) - 1};
    struct chain_check edited = *check;

    REQUIRE(chain_check_line(check, whole) == 0 && check->head.seq == head.seq);
    line[place % whole.size] ^= 1;
    REQUIRE(chain_check_line(&edited, whole) < 0 || chain_check_end(&edited) < 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_ARENA arena = {0};
    char *cursor = arena_strndup(&arena, (const char *)data, size);
    struct chain_check given = {0}, made = {0};

    chain_check_line(&(struct chain_check){0}, (struct blob){(const char *)data, size});
    for (const char *line; (line = strsep(&cursor, "\n"));) {
        if (chain_head_parse(line, &given.kept) < 0)
            chain_check_line(&given, blob_of(line));
        chain_and_edit(&arena, &made, line, size);
    }
    chain_check_end(&given);
    REQUIRE(chain_check_end(&made) == 0);
    return 0;
}
