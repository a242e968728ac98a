#include "vm/guest/endings.h"

#include "base/arena.h"
#include "base/clock.h"

#define KILLED_MILLISECONDS 1000
#define LOOK_MILLISECONDS 100

static struct ending *endings;

int endings_expect(uint32_t id, int64_t oom_kills)
{
    struct ending *ending = malloc(sizeof(*ending));

    NEED(ending);
    *ending = (struct ending){.next = endings, .id = id, .earlier_oom_kills = oom_kills};
    endings = ending;
    return 0;
}

static struct ending **find(uint32_t id)
{
    struct ending **place = &endings;

    while (*place && (*place)->id != id)
        place = &(*place)->next;
    return place;
}

struct ending *endings_find(uint32_t id)
{
    return *find(id);
}

void ending_note_kill(struct ending *ending)
{
    if (!ending->give_up_at)
        ending->give_up_at = clock_milliseconds() + KILLED_MILLISECONDS;
}

void ending_free(struct mux *mux, struct ending *ending)
{
    struct mux_stream *stream;

    *find(ending->id) = ending->next;
    TAILQ_FOREACH(stream, &mux->streams, siblings)
    if (stream->process == ending->id)
        stream->process = 0;
    free(ending);
}

static bool is_due(const struct mux *mux, const struct ending *ending)
{
    const struct mux_stream *stream;

    if (ending->give_up_at && clock_milliseconds() >= ending->give_up_at)
        return true;
    TAILQ_FOREACH(stream, &mux->streams, siblings)
    if (stream->process == ending->id && !stream_is_drained(stream))
        return false;
    return true;
}

struct ending *endings_due(const struct mux *mux, int *patience)
{
    *patience = -1;
    for (struct ending *ending = endings; ending; ending = ending->next) {
        if (ending->has_ended && is_due(mux, ending))
            return ending;
        if (ending->has_ended && ending->give_up_at)
            *patience = LOOK_MILLISECONDS;
    }
    return NULL;
}
