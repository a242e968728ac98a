#include "base/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/shortage.h"

/* Under AddressSanitizer each allocation has a block of its own, so that overruns are seen. */
#if defined(__SANITIZE_ADDRESS__) || defined(BAILEY_SANITIZE)
#define BLOCK_SIZE 0
#else
#define BLOCK_SIZE 32768
#endif

struct arena_block {
    struct arena_block *next;
    size_t used, size;
    alignas(max_align_t) char bytes[];
};

static struct arena_block *add_block(struct arena *arena, size_t wanted)
{
    bool whole = wanted >= BLOCK_SIZE / 4 + 1;
    size_t size = whole ? wanted : BLOCK_SIZE;
    struct arena_block *block = malloc(sizeof(*block) + size);

    if (!block) {
        shortage_note(ENOMEM, "out of memory");
        return NULL;
    }
    /* A block that is full from the start goes second, so the first keeps being filled. */
    struct arena_block **link = whole && arena->blocks ? &arena->blocks->next : &arena->blocks;
    *block = (struct arena_block){.next = *link, .size = size};
    *link = block;
    return block;
}

void *arena_alloc(struct arena *arena, size_t count, size_t size)
{
    struct arena_block *block = arena->blocks;
    size_t wanted;

    if (__builtin_mul_overflow(count, size, &wanted) || wanted > SIZE_MAX / 2)
        return NULL;
    size_t start = block ? (block->used + alignof(max_align_t) - 1) & -alignof(max_align_t) : 0;
    if (!block || start + wanted > block->size) {
        block = add_block(arena, wanted);
        start = 0;
    }
    if (!block)
        return NULL;
    block->used = start + wanted;
    return memset(block->bytes + start, 0, wanted);
}

char *arena_strndup(struct arena *arena, const char *text, size_t length)
{
    char *copy = arena_alloc(arena, length + 1, 1);

    return copy ? memcpy(copy, text, length) : NULL;
}

char *arena_strdup(struct arena *arena, const char *text)
{
    return arena_strndup(arena, text, strlen(text));
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    va_list arguments;
    char small[256];

    va_start(arguments, format);
    int length = vsnprintf(small, sizeof(small), format, arguments);
    va_end(arguments);
    if (length < (int)sizeof(small))
        return length < 0 ? NULL : arena_strndup(arena, small, length);
    char *text = arena_alloc(arena, (size_t)length + 1, 1);
    va_start(arguments, format);
    if (text)
        vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return text;
}

void arena_free(struct arena *arena)
{
    while (arena->blocks) {
        struct arena_block *block = arena->blocks;

        arena->blocks = block->next;
        free(block);
    }
}

int vec_grow(struct arena *arena, void *items, size_t *capacity, size_t size, size_t least)
{
    size_t larger = MAX(*capacity * 2, least);
    void *old, *new = arena_alloc(arena, larger, size);

    NEED(new);
    memcpy(&old, items, sizeof(old));
    if (old)
        memcpy(new, old, *capacity * size);
    memcpy(items, &new, sizeof(new));
    *capacity = larger;
    return 0;
}

bool strings_have(const strings *list, const char *text)
{
    VEC_EACH (item, list)
        if (strcmp(*item, text) == 0)
            return true;
    return false;
}

static int compare_texts(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

void strings_sort(strings *list)
{
    if (list->count > 1)
        qsort(list->at, list->count, sizeof(*list->at), compare_texts);
}

bool strings_sorted_have(const strings *sorted, const char *text)
{
    return sorted->count &&
           bsearch(&text, sorted->at, sorted->count, sizeof(*sorted->at), compare_texts);
}
