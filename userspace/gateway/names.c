#include "gateway/names.h"

#include <search.h>
#include <string.h>

#include "synthetic.h"

_Static_assert(BLY_SYNTHETIC_FIRST_NAME + GATEWAY_NAMES_MAX <= BLY_SYNTHETIC_COUNT, "names fit");

struct names {
    VEC(struct name *) by_place;
    void *by_text; /* a balanced tree, since the sandbox chooses the keys */
};

int names_open(struct gateway *gateway)
{
    NEED(gateway->names = arena_alloc(&gateway->arena, 1, sizeof(*gateway->names)));
    return 0;
}

static int compare(const void *left, const void *right)
{
    return strcmp(((const struct name *)left)->text, ((const struct name *)right)->text);
}

struct name *names_get(struct gateway *gateway, const char *text)
{
    struct names *names = gateway->names;
    struct name **found = tfind(&(struct name){.text = text}, &names->by_text, compare);

    if (found)
        return *found;
    if (names->by_place.count == GATEWAY_NAMES_MAX)
        return NULL;
    struct name *name = arena_alloc(&gateway->arena, 1, sizeof(*name));
    if (!name)
        return NULL;
    name->text = arena_strdup(&gateway->arena, text);
    name->place = BLY_SYNTHETIC_FIRST_NAME + names->by_place.count;
    if (!name->text || VEC_PUSH(&gateway->arena, &names->by_place, name) < 0)
        return NULL;
    return tsearch(name, &names->by_text, compare) ? name : NULL;
}

struct name *names_at(const struct gateway *gateway, uint32_t place)
{
    uint32_t index = place - BLY_SYNTHETIC_FIRST_NAME;

    return index < gateway->names->by_place.count ? gateway->names->by_place.at[index] : NULL;
}
