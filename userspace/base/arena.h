/* Memory with one owner and one lifetime: a policy and all that is derived from it. */
#pragma once

#include <stdlib.h>

#include "base/error.h"

struct arena {
    struct arena_block *blocks;
};

/* Each gives zeroed or filled memory that lasts until arena_free(), or null. */
void *arena_alloc(struct arena *arena, size_t count, size_t size);
char *arena_strndup(struct arena *arena, const char *text, size_t length);
char *arena_strdup(struct arena *arena, const char *text);
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF(2, 3);
void arena_free(struct arena *arena);

#define SCOPED_ARENA SCOPED(arena_free) struct arena

/* A growing array in an arena. A push may move the items. */
#define VEC(type)                                                                                  \
    struct {                                                                                       \
        type *at;                                                                                  \
        size_t count, capacity;                                                                    \
    }

typedef VEC(const char *) strings;

bool strings_have(const strings *list, const char *text);
void strings_sort(strings *list);
bool strings_sorted_have(const strings *sorted, const char *text);

/* Makes room for `least` items, and at least doubles the room. */
int vec_grow(struct arena *arena, void *items, size_t *capacity, size_t size, size_t least);

/* The old items of a list that has grown stay in the arena, so a long one is best sized first. */
#define VEC_RESERVE(arena, vec, room)                                                              \
    ((vec)->capacity >= (room)                                                                     \
         ? 0                                                                                       \
         : vec_grow(arena, &(vec)->at, &(vec)->capacity, sizeof(__typeof__(*(vec)->at)), room))

#define VEC_PUSH(arena, vec, ...)                                                                  \
    __extension__({                                                                                \
        __typeof__(vec) vec_ = (vec);                                                              \
        int grown_ = 0;                                                                            \
        if (!vec_->at || vec_->count == vec_->capacity)                                            \
            grown_ =                                                                               \
                vec_grow(arena, &vec_->at, &vec_->capacity, sizeof(__typeof__(*vec_->at)), 8);     \
        if (grown_ == 0)                                                                           \
            vec_->at[vec_->count++] = (__VA_ARGS__);                                               \
        grown_;                                                                                    \
    })

#define VEC_EACH(item, vec)                                                                        \
    for (__typeof__(&*(vec)->at) item = (vec)->at; item && item < (vec)->at + (vec)->count; item++)

static inline void free_scoped(void *pointer)
{
    free(*(void **)pointer);
}

#define SCOPED_FREE SCOPED(free_scoped)
