#include "policy/compile/decide.h"

#include <string.h>
#include <sys/param.h>

#include "base/path.h"

struct path_walk walk_begin(const struct bly_table *table)
{
    struct path_walk walk = {.match.table = *table};

    walk.sieve = bly_start(&walk.match);
    return walk;
}

void walk_name(struct path_walk *walk, const char *name, size_t length)
{
    bool held = !walk->sieve || !length || length > BLY_NAME_MAX ||
                bly_sieve_holds(walk->sieve, (uint8_t)name[0], (uint8_t)name[length - 1]);
    bool settled = bly_settles(&walk->match, held);

    if (++walk->depth > BLY_DEPTH_MAX || (length > BLY_NAME_MAX && !settled))
        walk->match.broken = 1;
    for (size_t done = 0; done < length && !settled; done += BLY_CHUNK) {
        union bly_chunk chunk = {0};

        memcpy(chunk.byte, name + done, MIN(length - done, BLY_CHUNK));
        bly_step(&walk->match, chunk.word[0], chunk.word[1], length - done <= BLY_CHUNK, held);
    }
}

struct path_walk walk_path(const struct bly_table *table, const char *path)
{
    struct path_walk walk = walk_begin(table);

    for (size_t length; (length = path_next(&path)); path += length)
        walk_name(&walk, path, length);
    return walk;
}

struct bly_match walk_result(const struct path_walk *walk)
{
    struct bly_match match = walk->match;

    bly_finish(&match);
    return match;
}

struct bly_verdict decide_path(const struct bly_table *table, const char *path,
                               enum bly_effect wanted)
{
    struct path_walk walk = walk_path(table, path);
    struct bly_match match = walk_result(&walk);

    return bly_decide(&match, wanted);
}
