#include "gateway/names.h"

#include <search.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "synthetic.h"

_Static_assert(BLY_SYNTHETIC_FIRST_NAME + GATEWAY_NAMES_MAX <= BLY_SYNTHETIC_COUNT, "names fit");

struct names {
    VEC(struct name *) by_place;
    void *by_text; /* a balanced tree, since the sandbox chooses the keys */
    bool closed;
};

/* A pod keeps the addresses that an earlier gateway gave it. The file has a name on each line. */
static int read_earlier(struct gateway *gateway, int file)
{
    SCOPED_ARENA scratch = {0};
    char name[HOST_NAME_SIZE];
    struct blob text;
    const char *line;

    TRY(fd_read_all(&scratch, file, (size_t)GATEWAY_NAMES_MAX * HOST_NAME_SIZE, &text));
    line = text.data;
    for (const char *end; (end = strchr(line, '\n')); line = end + 1) {
        if (!host_name_read(line, end - line, name))
            return fail(EBADMSG, "the pod's file of names is damaged");
        NEED(names_get(gateway, name));
    }
    /* A partial last line is dropped; its address was never given to the pod. */
    if (ftruncate(file, line - text.data) < 0 || lseek(file, 0, SEEK_END) < 0)
        return fail_errno("cannot write the pod's file of names");
    gateway->names_file = file;
    return 0;
}

int names_open(struct gateway *gateway)
{
    NEED(gateway->names = arena_alloc(&gateway->arena, 1, sizeof(*gateway->names)));
    return gateway->cluster ? read_earlier(gateway, fd_take(&gateway->names_file)) : 0;
}

/* After a failure no name is added, since its line would no longer give its place. */
static bool note_for_later(struct gateway *gateway, const char *text)
{
    char line[HOST_NAME_SIZE + 1];
    int size = snprintf(line, sizeof(line), "%s\n", text);

    if (gateway->cluster && gateway->names_file >= 0 && !gateway->names->closed)
        gateway->names->closed = fd_write_all(gateway->names_file, line, size) < 0;
    return !gateway->names->closed;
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
    if (names->by_place.count == GATEWAY_NAMES_MAX || names->closed)
        return NULL;
    struct name *name = arena_alloc(&gateway->arena, 1, sizeof(*name));
    if (!name)
        return NULL;
    name->text = arena_strdup(&gateway->arena, text);
    name->place = BLY_SYNTHETIC_FIRST_NAME + names->by_place.count;
    if (!name->text || VEC_PUSH(&gateway->arena, &names->by_place, name) < 0 ||
        !note_for_later(gateway, text))
        return NULL;
    return tsearch(name, &names->by_text, compare) ? name : NULL;
}

struct name *names_at(const struct gateway *gateway, uint32_t place)
{
    uint32_t index = place - BLY_SYNTHETIC_FIRST_NAME;

    return index < gateway->names->by_place.count ? gateway->names->by_place.at[index] : NULL;
}
