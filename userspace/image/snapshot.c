#include "image/snapshot.h"

#include "base/path.h"
#include "base/text.h"
#include "image/collector.h"
#include "image/stack.h"
#include "plan/resolve/resolve.h"
#include "policy/values.h"

#define NO_SUCH                                                                                    \
    "there is no snapshot '%s' of yours here; bailey snapshot list shows them, and whether each "  \
    "is for run or for create"

int snapshot_store_open(struct arena *arena, const struct caller *caller, bool create,
                        struct layer_store *out)
{
    return layer_store_open(arena, caller, snapshot_store_path(arena, caller), create, out);
}

int snapshot_key(struct arena *arena, uid_t owner, const char *name, const char **out)
{
    TRY(parse_snapshot(name, &(uint64_t){0}));
    NEED(*out = arena_printf(arena, "%u.%s", owner, name));
    return 0;
}

static bool are_ids(const json_t *ids, size_t least, size_t most)
{
    JSON_EACH (id, ids)
        if (!layer_id_is_sound(json_string_value(id)))
            return false;
    return json_array_size(ids) >= least && json_array_size(ids) <= most;
}

static bool are_strings(const json_t *list)
{
    JSON_EACH (item, list)
        if (!json_is_string(item))
            return false;
    return true;
}

static bool is_plain_path(const char *path)
{
    return path && *path == '/' && !strstr(path, "//") && !strstr(path, "/./") &&
           !strstr(path, "/../") && !text_ends_with(path, "/.") && !text_ends_with(path, "/..");
}

int snapshot_check(const json_t *record)
{
    const char *format = json_member(record, "format"),
               *folder = json_member(record, "root_folder");
    const json_t *start = json_object_get(record, "start");
    bool has_image = json_member(record, "image");

    if (format && !text_is(format, SNAPSHOT_FORMAT))
        return fail(ENOTSUP, "it has the format %.40s, which this release cannot read", format);
    if (!format || !are_ids(json_object_get(record, "layers"), 0, STACK_LAYERS_MAX) ||
        !are_ids(json_object_get(record, "image_layers"), has_image && !folder,
                 has_image && !folder ? STACK_LAYERS_MAX : 0) ||
        !is_plain_path(json_member(record, "home")) ||
        (folder && (!has_image || !is_plain_path(folder) || !folder[1])) ||
        (json_flag(record, "writable_root") && !has_image) ||
        !are_strings(json_object_get(start, "env")) ||
        !are_strings(json_object_get(start, "command")))
        return fail(EBADMSG, "its record is damaged");
    return 0;
}

int snapshot_read(const struct caller *caller, uid_t owner, const char *name, json_t **out)
{
    SCOPED_ARENA arena = {0};
    SCOPED_LAYER_STORE store = {0};
    json_auto_t *record = NULL;
    const char *key;

    ACCESS_FILES_AS(caller->uid, caller->gid);
    TRY(snapshot_key(&arena, owner, name, &key));
    int result = snapshot_store_open(&arena, caller, false, &store)
                     ?: store_record_read(&store, key, &record)
                     ?: snapshot_check(record);
    if (result == -ENOENT)
        return fail(ENOENT, NO_SUCH, name);
    if (result < 0)
        return fail_within(result, "the snapshot %s", name);
    *out = json_incref(record);
    return 0;
}

json_t *snapshot_describe(const struct layer_store *store, const json_t *record)
{
    json_auto_t *seen = json_object();

    return json_pack("{ss* ss* ss* ss* ss* sI sb}", "name", json_member(record, "name"), "created",
                     json_member(record, "created"), "sandbox", json_member(record, "sandbox"),
                     "image", json_member(record, "image"), "policy", json_member(record, "policy"),
                     "bytes",
                     (json_int_t)layers_measure(store, json_object_get(record, "layers"), seen),
                     "writable_root", json_flag(record, "writable_root"));
}

static int insert_by_age(json_t *list, json_t *snapshot)
{
    size_t at = json_array_size(list);

    while (at > 0 && strcmp(json_member(json_array_get(list, at - 1), "created") ?: "",
                            json_member(snapshot, "created") ?: "") > 0)
        at--;
    NEED(json_array_insert_new(list, at, snapshot) == 0);
    return 0;
}

int snapshots_list(const struct caller *caller, uid_t owner, json_t **out)
{
    SCOPED_ARENA arena = {0};
    SCOPED_LAYER_STORE store = {0};
    json_auto_t *records = NULL;
    json_auto_t *list = json_array();
    const char *key, *prefix = arena_printf(&arena, "%u.", owner);
    json_t *record;

    ACCESS_FILES_AS(caller->uid, caller->gid);
    NEED(list && prefix);
    int opened = snapshot_store_open(&arena, caller, false, &store);
    if (opened != -ENOENT)
        TRY(opened ?: store_records(&store, prefix, &records));
    json_object_foreach (records, key, record) {
        json_object_set_new(record, "name", json_string(key + strlen(prefix)));
        TRY(insert_by_age(list, snapshot_describe(&store, record)));
    }
    *out = json_incref(list);
    return 0;
}

int snapshot_remove(const struct caller *caller, uid_t owner, const char *name)
{
    SCOPED_ARENA arena = {0};
    SCOPED_LAYER_STORE store = {0};
    const char *key;

    ACCESS_FILES_AS(caller->uid, caller->gid);
    TRY(snapshot_key(&arena, owner, name, &key));
    int result =
        snapshot_store_open(&arena, caller, false, &store) ?: store_record_remove(&store, key);
    return result == -ENOENT ? fail(ENOENT, NO_SUCH, name) : result;
}

int snapshots_collect(const struct caller *caller)
{
    SCOPED_ARENA arena = {0};
    SCOPED_LAYER_STORE store = {0};

    ACCESS_FILES_AS(caller->uid, caller->gid);
    int opened = snapshot_store_open(&arena, caller, false, &store);
    return opened == -ENOENT ? 0 : opened ?: layers_collect(&store, NULL);
}
