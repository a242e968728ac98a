#include "image/save.h"

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "image/collector.h"
#include "image/snapshot.h"
#include "image/stack.h"

#define SNAPSHOTS_MAX 1000 /* of an owner who has a quota */

struct layer_work {
    const struct saving *saving;
    int layers;                      /* the store's folder of them, with the sandbox's ids */
    const struct held_layer *draft;  /* what is being made */
    const struct held_layer *folded; /* null, or two neighbours to merge into it */
};

static int open_layer(const struct layer_work *work, const struct held_layer *layer)
{
    return open_exact(work->layers, layer->id, O_PATH | O_DIRECTORY);
}

static int copy_as_owner(void *context, struct message *answer)
{
    const struct layer_work *work = context;
    const struct saving *saving = work->saving;
    SCOPED_FD draft = open_layer(work, work->draft);
    struct delta delta = {.owner = saving->layers->owner.map.inside,
                          .before = saving->layers->inventory,
                          .after = saving->inventory,
                          .draft = draft};
    int changed;

    TRY(draft);
    memcpy(delta.sources, saving->sources, sizeof(delta.sources));
    TRY(changed = delta_write(&delta));
    NEED(answer->json = json_pack("{sb}", "changed", changed));
    return 0;
}

static int finish_as_owner(void *context, struct message *answer)
{
    const struct layer_work *work = context;
    SCOPED_FD draft = open_layer(work, work->draft);
    struct tree_size size;

    TRY(draft);
    for (int i = 0; work->folded && i < 2; i++) {
        SCOPED_FD layer = open_layer(work, &work->folded[i]);

        TRY(layer < 0 ? layer : layer_fold(layer, draft));
    }
    SCOPED_FD tree = open_exact(draft, LAYER_TREE, O_RDONLY | O_DIRECTORY);
    TRY(tree < 0 ? tree : tree_settle(tree, &size));
    NEED(answer->json = tree_size_to_json(size));
    return 0;
}

/* Works on the latest draft. */
static int call_owner(const struct saving *saving, owner_work *function,
                      const struct held_layer *folded, struct message *answer)
{
    const struct sandbox_layers *layers = saving->layers;
    const struct layer_store *store = &layers->snapshots;
    struct stack_folder folder;

    int opened =
        stack_folder_open(store->caller, path_join(store->arena, store->path, STORE_LAYERS), true,
                          layers->owner.userns, &folder);
    if (opened < 0)
        return fail_within(opened, "snapshots need a local disk that can be idmapped, in %s",
                           store->path);
    SCOPED_FD tree = folder.tree >= 0 ? folder.tree : open_exact(store->fd, STORE_LAYERS, O_PATH);
    TRY(tree);
    return owner_call(
        &layers->owner, function,
        &(struct layer_work){saving, tree, &saving->made.at[saving->made.count - 1], folded},
        answer);
}

int save_copy(struct saving *saving)
{
    const struct layer_store *store = &saving->layers->snapshots;
    SCOPED_MESSAGE answer = {0};

    ACCESS_FILES_AS(store->caller->uid, store->caller->gid);
    TRY(layer_draft(store, &saving->made));
    TRY(call_owner(saving, copy_as_owner, NULL, &answer));
    if (!json_flag(answer.json, "changed"))
        layers_release(&saving->made);
    return 0;
}

static int commit_draft(struct saving *saving, const struct held_layer *folded)
{
    SCOPED_MESSAGE size = {0};

    TRY(call_owner(saving, finish_as_owner, folded, &size));
    return layer_commit(&saving->layers->snapshots, &saving->made.at[saving->made.count - 1], NULL,
                        size.json);
}

static uint64_t entries_of(const struct layer_store *store, const struct held_layer *layer)
{
    json_auto_t *about = layer_about(store, layer->id);

    return tree_size_of(about).entries;
}

/* The two neighbours with the fewest entries are merged, so a large layer is seldom touched. */
static int merge_two(struct saving *saving)
{
    const struct layer_store *store = &saving->layers->snapshots;
    held_layers *saved = &saving->layers->saved;
    struct held_layer *pair = saved->at, *end = saved->at + saved->count;
    uint64_t fewest = UINT64_MAX;

    for (struct held_layer *layer = saved->at; layer + 1 < end; layer++) {
        uint64_t entries = entries_of(store, layer) + entries_of(store, layer + 1);

        pair = entries <= fewest ? layer : pair;
        fewest = entries <= fewest ? entries : fewest;
    }
    TRY(layer_draft(store, &saving->made) ?: commit_draft(saving, pair));
    *pair = saving->made.at[saving->made.count - 1];
    memmove(pair + 1, pair + 2, (end - pair - 2) * sizeof(*pair));
    saved->count--;
    return 0;
}

/* A snapshot that it replaces does not count. */
static int check_quota(const struct saving *saving, const char *key)
{
    const struct layer_store *store = &saving->layers->snapshots;
    const char *name, *prefix = arena_printf(store->arena, "%u.", saving->owner);
    json_auto_t *seen = json_object();
    json_auto_t *records = NULL;
    json_t *record;

    NEED(prefix && seen);
    TRY(store_records(store, prefix, &records));
    json_object_del(records, key ?: "");
    uint64_t bytes = layers_measure(store, json_object_get(saving->record, "layers"), seen);
    json_object_foreach (records, name, record)
        bytes += layers_measure(store, json_object_get(record, "layers"), seen);
    if (bytes > saving->quota || (key && json_object_size(records) >= SNAPSHOTS_MAX))
        return fail(EDQUOT,
                    "your snapshots may take %lluM and be %d in number; remove one with bailey "
                    "snapshot rm",
                    (unsigned long long)saving->quota >> 20, SNAPSHOTS_MAX);
    return 0;
}

int save_commit(struct saving *saving)
{
    struct sandbox_layers *layers = saving->layers;
    const struct layer_store *store = &layers->snapshots;
    const char *name = json_member(saving->record, "name"), *key = NULL;

    ACCESS_FILES_AS(store->caller->uid, store->caller->gid);
    if (saving->made.count)
        TRY(commit_draft(saving, NULL) ?: VEC_PUSH(store->arena, &layers->saved, *saving->made.at));
    while (layers->saved.count > SNAPSHOT_LAYERS_MAX)
        TRY(merge_two(saving));
    NEED(json_object_set_new(saving->record, "layers", layers_to_json(&layers->saved)) == 0);
    if (name)
        TRY(snapshot_key(store->arena, saving->owner, name, &key));
    if (saving->quota)
        TRY(check_quota(saving, key));
    if (key && layers->image.layers.count)
        TRY(layer_store_add_user(&layers->cache, store));
    return key ? store_record_write(store, key, saving->record) : 0;
}
