#include "image/collector.h"

#include <limits.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/shortage.h"
#include "base/text.h"
#include "enforce/leftovers.h"
#include "image/owner.h"

static int mark(const struct layer_store *store, const char *member, json_t *marks)
{
    json_auto_t *records = NULL;
    const char *name;
    json_t *record;

    TRY(store_records(store, "", &records));
    json_object_foreach (records, name, record)
        JSON_EACH (id, json_object_get(record, member))
            NEED(json_object_set(marks, json_string_value(id) ?: "", id) == 0);
    return 0;
}

static int mark_for_users(const struct layer_store *store, json_t *marks)
{
    SCOPED_DIR *dir = dir_open(store->fd, STORE_USERS);

    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        SCOPED_LAYER_STORE user = {0};
        char path[PATH_MAX] = "";

        if (readlinkat(dirfd(dir), entry->d_name, path, sizeof(path) - 1) < 0)
            return fail_errno("cannot read %s/" STORE_USERS, store->path);
        int opened = layer_store_open(store->arena, store->caller, path, false, &user);
        if (opened != -ENOENT)
            TRY(opened ?: mark(&user, "image_layers", marks));
    }
    return !dir || errno ? fail_errno("cannot list %s/" STORE_USERS, store->path) : 0;
}

/* What follows a dash names a layer that is derived from another, and stays as long as that. */
static bool is_marked(const json_t *marks, const char *id)
{
    return json_object_getn(marks, id, strcspn(id, "-"));
}

/* Returns the layer's folder, if nobody holds it. */
static int seize(int layers, const char *id)
{
    SCOPED_FD folder = open_exact(layers, id, O_RDONLY | O_DIRECTORY);

    return folder < 0 ? folder : flock(folder, LOCK_EX | LOCK_NB) < 0 ? -errno : fd_take(&folder);
}

struct doomed_layer {
    int layers;
    char name[LAYER_ID_SIZE + 1];
};

static int remove_tree(void *context, struct message *answer)
{
    const struct doomed_layer *layer = context;

    (void)answer;
    return leftover_remove_tree(layer->layers, layer->name);
}

/* It loses its name first, so that a layer with a name is whole. */
static int remove_layer(const struct layer_store *store, int layers, const struct held_layer *layer)
{
    struct doomed_layer doomed = {.layers = layers};
    SCOPED_OWNER owner = {0};
    struct id_map map;

    snprintf(doomed.name, sizeof(doomed.name), "%s%s", *layer->id == '.' ? "" : ".", layer->id);
    /* A collector that was killed may have left one of that name. */
    if (renameat(layers, layer->id, layers, doomed.name) < 0 || fsync(layers) < 0)
        return errno == ENOENT || errno == ENOTEMPTY ? 0 : fail_errno("cannot remove a layer");
    int result = remove_tree(&doomed, NULL);
    if (result != -EPERM && result != -EACCES)
        return result;
    TRY(owner_of_store(store->caller, true, &map) ?: owner_open(store->caller, map, &owner));
    return owner_call(&owner, remove_tree, &doomed, NULL);
}

static int seize_unmarked(const struct layer_store *store, DIR *dir, const json_t *marks,
                          held_layers *out)
{
    for (const struct dirent *entry; (entry = dir_next(dir));) {
        struct held_layer layer = {.folder = -1};

        if (strlen(entry->d_name) < sizeof(layer.id) && !is_marked(marks, entry->d_name))
            layer.folder = seize(dirfd(dir), entry->d_name);
        SCOPED_FD folder = layer.folder;
        if (folder < 0)
            continue;
        stpcpy(layer.id, entry->d_name);
        TRY(VEC_PUSH(store->arena, out, layer));
        fd_take(&folder);
    }
    return 0;
}

/* Records are read again once the garbage is locked, since its last holder may have written one. */
int layers_collect(const struct layer_store *store, uint64_t *freed)
{
    SCOPED(layers_release) held_layers garbage = {0};
    SCOPED_DIR *dir = dir_open(store->fd, STORE_LAYERS);
    json_auto_t *marks = json_object();

    if (!dir)
        return fail_errno("cannot list %s/" STORE_LAYERS, store->path);
    TRY(UNLESS_SHORT(mark(store, "layers", marks) ?: mark_for_users(store, marks)));
    TRY(seize_unmarked(store, dir, marks, &garbage));
    if (garbage.count)
        TRY(UNLESS_SHORT(mark(store, "layers", marks) ?: mark_for_users(store, marks)));
    VEC_EACH (layer, &garbage) {
        json_auto_t *about = layer_about(store, layer->id);

        if (is_marked(marks, layer->id))
            continue;
        int result = remove_layer(store, dirfd(dir), layer);
        if (result < 0)
            return fail_within(result, "%s/" STORE_LAYERS, store->path);
        if (freed)
            *freed += json_count(about, "bytes");
    }
    return 0;
}

uint64_t layers_measure(const struct layer_store *store, const json_t *ids, json_t *seen)
{
    uint64_t bytes = 0;

    JSON_EACH (item, ids) {
        const char *id = json_string_value(item) ?: "";
        json_auto_t *about = json_object_get(seen, id) ? NULL : layer_about(store, id);

        json_object_set(seen, id, item);
        bytes += json_count(about, "bytes");
    }
    return bytes;
}

bool image_is_in_use(const struct layer_store *cache, const json_t *record)
{
    const json_t *layers = json_object_get(record, "layers");
    const char *top = json_string_value(json_array_get(layers, json_array_size(layers) - 1));
    SCOPED_FD folder = open_exact(cache->fd, STORE_LAYERS, O_PATH | O_DIRECTORY);
    json_auto_t *marks = json_object();

    if (!layer_id_is_sound(top))
        return false;
    SCOPED_FD seized = seize(folder, top);
    return (seized < 0 && seized != -ENOENT) || mark_for_users(cache, marks) < 0 ||
           is_marked(marks, top);
}

static uint64_t measure_cache(const struct layer_store *cache)
{
    SCOPED_DIR *dir = dir_open(cache->fd, STORE_LAYERS);
    uint64_t bytes = 0;

    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        json_auto_t *about = layer_about(cache, entry->d_name);

        bytes += json_count(about, "bytes");
    }
    return bytes;
}

static const char *longest_unused(json_t *records)
{
    const char *name, *oldest = NULL;
    json_t *record;

    json_object_foreach (records, name, record)
        if (!oldest ||
            json_count(record, "use") < json_count(json_object_get(records, oldest), "use"))
            oldest = name;
    return oldest;
}

int images_trim(const struct layer_store *cache, uint64_t bound)
{
    json_auto_t *records = NULL;
    uint64_t freed = 0;

    TRY(layers_collect(cache, NULL) ?: store_records(cache, "", &records));
    uint64_t size = measure_cache(cache);
    for (const char *name; size > bound + freed && (name = longest_unused(records));
         json_object_del(records, name)) {
        const json_t *record = json_object_get(records, name);

        if (image_is_in_use(cache, record))
            continue;
        if (json_member(record, "digest"))
            say("the cache is past its bound, so the image %s is removed; BAILEY_IMAGE_CACHE "
                "raises the bound",
                json_member(record, "name") ?: name);
        int removed = store_record_remove(cache, name);
        TRY(removed == -ENOENT ? 0 : removed);
        TRY(layers_collect(cache, &freed));
    }
    return 0;
}
