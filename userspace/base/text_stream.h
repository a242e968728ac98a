/* Text that is written piece by piece, and then kept in an arena. */
#pragma once

#include <stdio.h>
#include <string.h>

#include "base/arena.h"

struct text_stream {
    FILE *file;
    char *data;
    size_t size;
};

static inline void text_stream_close(struct text_stream *stream)
{
    if (stream->file)
        fclose(TAKE(stream->file));
    free(TAKE(stream->data));
}

/* Declares it, and returns from the calling function when out of memory. */
#define TEXT_STREAM(name)                                                                          \
    SCOPED(text_stream_close) struct text_stream name = {0};                                       \
    NEED((name).file = open_memstream(&(name).data, &(name).size))

static inline int text_stream_keep(struct text_stream *stream, struct arena *arena,
                                   struct blob *out)
{
    NEED(fflush(stream->file) == 0 && !ferror(stream->file) && stream->data);
    char *copy = arena_alloc(arena, stream->size + 1, 1);
    NEED(copy);
    *out = (struct blob){memcpy(copy, stream->data, stream->size), stream->size};
    return 0;
}
