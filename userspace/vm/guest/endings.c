#include "vm/guest/endings.h"

#include "base/arena.h"
#include "base/clock.h"

#define KILLED_MILLISECONDS 1000
#define LOOK_MILLISECONDS 100

struct ending {
    struct ending *next;
    uint32_t id;
    bool has_ended;
    int status;
    uint64_t give_up_at; /* or 0 */
};

static struct ending *endings;

int endings_expect(uint32_t id)
{
    struct ending *ending = malloc(sizeof(*ending));

    NEED(ending);
    *ending = (struct ending){.next = endings, .id = id};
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

void endings_note(uint32_t id, int status)
{
    struct ending *ending = *find(id);

    if (ending) {
        ending->has_ended = true;
        ending->status = status;
    }
}

void endings_note_kill(uint32_t id)
{
    struct ending *ending = *find(id);

    if (ending && !ending->give_up_at)
        ending->give_up_at = clock_milliseconds() + KILLED_MILLISECONDS;
}

void endings_drop(struct wire *wire, uint32_t id)
{
    struct ending **place = find(id), *ending = *place;
    struct stream *stream;

    if (!ending)
        return;
    *place = ending->next;
    free(ending);
    TAILQ_FOREACH(stream, &wire->streams, siblings)
    if (stream->process == id)
        stream->process = 0;
}

static bool is_due(const struct wire *wire, const struct ending *ending)
{
    const struct stream *stream;

    if (ending->give_up_at && clock_milliseconds() >= ending->give_up_at)
        return true;
    TAILQ_FOREACH(stream, &wire->streams, siblings)
    if (stream->process == ending->id && !stream_is_drained(stream))
        return false;
    return true;
}

bool endings_next(struct wire *wire, struct frame *out, int *patience)
{
    *patience = -1;
    for (const struct ending *ending = endings; ending; ending = ending->next) {
        if (ending->has_ended && is_due(wire, ending)) {
            *out = (struct frame){.type = FRAME_ENDED, .id = ending->id, .value = ending->status};
            endings_drop(wire, out->id);
            return true;
        }
        if (ending->has_ended && ending->give_up_at)
            *patience = LOOK_MILLISECONDS;
    }
    return false;
}
