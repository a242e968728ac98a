#include "image/image.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "enforce/subordinate.h"
#include "image/collector.h"
#include "image/pull.h"
#include "image/reference.h"
#include "image/snapshot.h"
#include "image/stack.h"
#include "image/volume.h"

/* Room for the mount points and the made-up files, beside what a sandbox may write. */
#define OWN_BYTES (4 << 20)

struct opener {
    struct arena *arena;
    const struct policy *policy;
    const struct caller *caller;
    const struct layer_request *request;
    struct sandbox_layers *layers;
    struct image *image;
    const char *folder; /* the image, where it is a root folder */
};

static int open_cache(const struct opener *opener, bool create)
{
    struct layer_store *cache = &opener->layers->cache;

    return cache->path && !create
               ? 0
               : (layer_store_close(cache),
                  layer_store_open(opener->arena, opener->caller,
                                   image_cache_path(opener->arena, opener->caller), create, cache));
}

static int refuse_missing(const struct opener *opener, const char *text)
{
    struct reference reference;

    if (reference_parse(opener->arena, text, &reference) < 0 || text_ends_with(text, ".tar"))
        return fail(ENOENT, "there is no such file or folder");
    return fail(ENOENT,
                "there is no such file or folder, and no image of that name has been pulled; for "
                "that, run: bailey image pull %s",
                text);
}

/* A name may hold colons itself, so the longest part that exists is the path. */
static int split_tag(const struct opener *opener, const char *text, struct location *out,
                     const char **tag)
{
    const char *whole = absolute_path(opener->arena, opener->caller, text);

    NEED(whole);
    for (size_t length = strlen(whole);;) {
        NEED(opener->image->source = arena_strndup(opener->arena, whole, length));
        TRY(locate(opener->arena, opener->image->source, NULL, out));
        if (out->type)
            return 0;
        const char *colon = memrchr(whole, ':', length);
        if (!colon || !colon[1])
            return refuse_missing(opener, text);
        *tag = colon + 1;
        length = colon - whole;
    }
}

/* A pulled image comes first, since a task could have left a folder of its name. */
static int find_image(struct opener *opener, const char *text)
{
    struct sandbox_layers *layers = opener->layers;
    const char *tag = NULL;
    struct location source;
    char key[OCI_HEX_SIZE];
    int pulled = strchr("/.~", *text) ? -ENOENT
                                      : open_cache(opener, false)
                                            ?: image_find_pulled(&layers->cache, text, key)
                                            ?: image_hold(&layers->cache, key, &layers->image);

    if (pulled != -ENOENT)
        return pulled;
    TRY(split_tag(opener, text, &source, &tag));
    if (S_ISREG(source.type) || type_at(source.path, "oci-layout") ||
        (type_at(source.path, "manifest.json") && type_at(source.path, "repositories")))
        return open_cache(opener, true)
                   ?: image_import_path(&layers->cache, &source, tag, &layers->image);
    if (tag && S_ISDIR(source.type))
        return refuse_missing(opener, text);
    if (!S_ISDIR(source.type))
        return fail(EINVAL, "it is not a root folder, an OCI layout or an archive of one");
    if (text_is(source.path, "/"))
        return fail(EPERM, "the host's own root cannot be an image; without one, the sandbox has "
                           "the host's system");
    opener->folder = source.path;
    return 0;
}

static int take_image(struct opener *opener, const char *text)
{
    struct sandbox_layers *layers = opener->layers;
    bool has_others = opener->request->others.count;
    int result = find_image(opener, text);

    if (result == 0 && layers->image.record && has_others)
        result = image_add_owners(&layers->cache, &layers->image.layers);
    if (result < 0)
        return fail_within(result, "the image %s", text);
    if (json_object_update_new(
            layers->origin, json_pack("{ss so* ss* sO*}", "image", text, "image_layers",
                                      opener->folder ? NULL : layers_to_json(&layers->image.layers),
                                      "root_folder", opener->folder, "start",
                                      json_object_get(layers->image.record, "start"))) < 0 &&
        text_is_utf8(text) && text_is_utf8(opener->folder ?: ""))
        return fail(ENOMEM, "out of memory");
    return 0;
}

static int hold_snapshot(struct opener *opener, const json_t *record)
{
    struct sandbox_layers *layers = opener->layers;
    const json_t *below = json_object_get(record, "image_layers");
    const char *image = json_member(record, "image"),
               *wanted = opener->policy->settings[SETTING_IMAGE].text;

    if (image && wanted && !text_is(image, wanted))
        return fail(EINVAL, "it was made from the image %s, and not from %s", image, wanted);
    NEED(layers->origin = json_deep_copy(record));
    TRY(snapshot_store_open(opener->arena, opener->caller, false, &layers->snapshots));
    TRY(layers_hold(&layers->snapshots, json_object_get(record, "layers"), &layers->saved));
    opener->image->home = json_member(layers->origin, "home");
    opener->image->source = opener->folder = json_member(layers->origin, "root_folder");
    int held =
        json_array_size(below)
            ? open_cache(opener, false) ?: layers_hold(&layers->cache, below, &layers->image.layers)
            : 0;
    if (held == -ENOENT)
        return fail(ENOENT,
                    "its image %s has gone from the cache; pull that very image again, or run it "
                    "once%s",
                    image, json_flag(record, "other_users") ? " with --as-root" : "");
    return held;
}

static int take_snapshot(struct opener *opener, const char *name)
{
    json_auto_t *record = json_incref((json_t *)opener->request->snapshot);

    if (!record)
        TRY(snapshot_read(opener->caller, opener->caller->uid, name, &record));
    int result = hold_snapshot(opener, record);
    return result < 0 ? fail_within(result, "the snapshot %s", json_member(record, "name") ?: "")
                      : 0;
}

static int read_start(const struct opener *opener)
{
    const json_t *start = json_object_get(opener->layers->image.record, "start")
                              ?: json_object_get(opener->layers->origin, "start");
    struct image *image = opener->image;
    const char *text;

    JSON_EACH (entry, json_object_get(start, "env"))
        NEED((text = arena_strdup(opener->arena, json_string_value(entry) ?: "")) &&
             VEC_PUSH(opener->arena, &image->variables, text) == 0);
    JSON_EACH (word, json_object_get(start, "command"))
        NEED((text = arena_strdup(opener->arena, json_string_value(word) ?: "")) &&
             VEC_PUSH(opener->arena, &image->command, text) == 0);
    NEED((image->folder = arena_strdup(opener->arena, json_member(start, "folder") ?: "")) &&
         (image->user = arena_strdup(opener->arena, json_member(start, "user") ?: "")) &&
         (!image->home || (image->home = arena_strdup(opener->arena, image->home))) &&
         (!image->source || (image->source = arena_strdup(opener->arena, image->source))));
    return VEC_PUSH(opener->arena, &image->command, NULL);
}

/* Under root the namespace also serves as the idmap from the store's ids to the sandbox's. */
int layers_need_owner(struct sandbox_layers *layers, const struct caller *caller,
                      const struct layer_request *request)
{
    struct id_map map = {{STORE_UID, STORE_UID}, request->identity, request->others};

    if (layers->owner.caller)
        return 0;
    if (!map.others.count && caller_is_root(caller))
        map.others = subordinate_ids_of_sandbox(request->identity);
    else if (!map.others.count && json_flag(layers->origin, "other_users"))
        TRY(subordinate_ids_find(caller, &map.others));
    return owner_open(caller, map, &layers->owner);
}

/* A filesystem that cannot be idmapped shows its files as nobody's, so they can only be read. */
static int open_part(const struct opener *opener, const char *path, int idmap,
                     struct stack_part *part)
{
    int result = stack_folder_open(opener->caller, path, false, idmap, &part->folder);

    if (result != -EINVAL && result != -EPERM)
        return result;
    if (opener->image->writable || opener->image->restores)
        return fail(ENOTSUP,
                    "the filesystem of %s cannot be idmapped, which a layer needs under "
                    "root; keep it on a local disk",
                    path);
    return stack_folder_open(opener->caller, path, false, -1, &part->folder);
}

static int open_lower(const struct opener *opener, struct stack *stack)
{
    const struct sandbox_layers *layers = opener->layers;
    struct id_map as_on_disk = layers->owner.map;
    SCOPED_FD idmap = -1;

    as_on_disk.inside = (struct identity){0};
    if (opener->folder && caller_is_root(opener->caller))
        TRY(idmap = identity_open_namespace(opener->caller, &as_on_disk));
    if (opener->folder)
        TRY(open_part(opener, opener->folder, idmap, &stack->image));
    if (layers->image.layers.count) {
        stack->image.layers = &layers->image.layers;
        TRY(open_part(opener, path_join(opener->arena, layers->cache.path, STORE_LAYERS),
                      layers->owner.userns, &stack->image));
    }
    stack->snapshot.layers = &layers->saved;
    return layers->saved.count
               ? open_part(opener, path_join(opener->arena, layers->snapshots.path, STORE_LAYERS),
                           layers->owner.userns, &stack->snapshot)
               : 0;
}

static int open_top(const struct opener *opener, struct stack *stack)
{
    struct image *image = opener->image;
    uint64_t disk =
        image->writable || image->restores ? policy_value(opener->policy, SETTING_DISK) : 0;

    stack->size = disk ?: OWN_BYTES + POLICY_BYTES_MAX;
    if (!opener->caller->privileged || !opener->request->state || disk < VOLUME_BYTES_MIN)
        return 0;
    int volume =
        volume_open(opener->request->state, opener->caller, disk, opener->request->identity);
    if (volume == -ENODEV)
        return 0;
    TRY(volume);
    stack->top = (struct stack_folder){"its volume", volume};
    image->on_disk = true;
    return 0;
}

static int mount_as_owner(void *stack, struct message *answer)
{
    answer->fd_count = 2;
    return stack_mount(stack, &answer->fds[0], &answer->fds[1]);
}

static int mount_layers(const struct opener *opener)
{
    struct sandbox_layers *layers = opener->layers;
    SCOPED(stack_close) struct stack stack = STACK_NONE;
    SCOPED_MESSAGE answer = {0};

    TRY(layers_need_owner(layers, opener->caller, opener->request));
    TRY(open_lower(opener, &stack) ?: open_top(opener, &stack));
    TRY(owner_call(&layers->owner, mount_as_owner, &stack, &answer));
    layers->merged = fd_take(&answer.fds[0]);
    layers->upper = fd_take(&answer.fds[1]);
    NEED(opener->image->layers = arena_printf(opener->arena, "/proc/self/fd/%d/.", layers->merged));
    return 0;
}

static int open_layers(struct opener *opener)
{
    const struct setting *settings = opener->policy->settings,
                         *writable = &settings[SETTING_WRITABLE_ROOT];
    struct sandbox_layers *layers = opener->layers;
    struct image *image = opener->image;
    bool restores = settings[SETTING_SNAPSHOT].text || opener->request->snapshot;

    ACCESS_FILES_AS(opener->caller->uid, opener->caller->gid);
    if (restores)
        TRY(take_snapshot(opener, settings[SETTING_SNAPSHOT].text));
    else
        NEED(layers->origin = json_object());
    if (settings[SETTING_IMAGE].text && !json_member(layers->origin, "image"))
        TRY(take_image(opener, settings[SETTING_IMAGE].text));
    bool has_image = opener->folder || layers->image.layers.count;
    if (writable->value && !has_image)
        return fail(EINVAL,
                    "%s: it needs an image, since the host's system is never written; add "
                    "--image",
                    writable->origin.label);
    image->writable = writable->text ? writable->value : json_flag(layers->origin, "writable_root");
    /* A sandbox that had no private folder has left no layer. */
    image->restores = restores && !image->writable && (has_image || layers->saved.count);
    TRY(read_start(opener));
    /* A root folder may have mounts in it, which an overlay would not show. */
    if (image->writable || image->restores || layers->image.layers.count)
        TRY(mount_layers(opener));
    image->root = has_image ? image->layers ?: opener->folder : NULL;
    return 0;
}

int layers_open(const struct policy *policy, const struct caller *caller,
                const struct layer_request *request, struct sandbox_layers *layers,
                struct image *out)
{
    *out = (struct image){0};
    return UNLESS_SHORT(
        open_layers(&(struct opener){policy->arena, policy, caller, request, layers, out, NULL}));
}

/* It spares most runs from reading every record. */
static bool is_as_recorded(const struct sandbox_layers *layers)
{
    const struct layer_store *store = &layers->snapshots;
    const char *name = json_member(layers->origin, "name"), *key;
    json_auto_t *record = NULL;

    return name && !layers->retired_at &&
           snapshot_key(store->arena, json_count(layers->origin, "owner"), name, &key) == 0 &&
           store_record_read(store, key, &record) == 0 &&
           json_equal(json_object_get(record, "layers"), json_object_get(layers->origin, "layers"));
}

static void collect(const struct sandbox_layers *layers)
{
    SCOPED_FREE char *latest = strdup(error_message());

    ACCESS_FILES_AS(layers->snapshots.caller->uid, layers->snapshots.caller->gid);
    if (!is_as_recorded(layers) && layers_collect(&layers->snapshots, NULL) < 0)
        say("cannot remove the layers of old snapshots: %s", error_message());
    /* The caller may still have a failure to report. */
    error_set(0, "%s", latest ?: "out of memory");
}

void layers_close(struct sandbox_layers *layers)
{
    fd_close(&layers->merged);
    fd_close(&layers->upper);
    fd_close(&layers->inventory);
    owner_close(&layers->owner);
    cached_image_close(&layers->image);
    layers_release(&layers->saved);
    layers_release(&layers->mounted);
    ARRAY_EACH (retired, layers->retired)
        layers_release(retired);
    if (layers->snapshots.path)
        collect(layers);
    layer_store_close(&layers->cache);
    layer_store_close(&layers->snapshots);
    json_decref(TAKE(layers->origin));
}

int image_prepare(const struct policy *policy, const struct caller *caller, struct image *out)
{
    struct sandbox_layers layers = SANDBOX_LAYERS_NONE;
    struct layer_request request = {.identity = {caller->uid, caller->gid}};

    if (caller_is_root(caller))
        request.identity = (struct identity){SANDBOX_UID_FIRST, SANDBOX_UID_FIRST};
    int result = layers_open(policy, caller, &request, &layers, out);
    if (result < 0)
        layers_close(&layers);
    json_decref(layers.origin);
    json_decref(layers.image.record);
    return result;
}

int image_pulled_digest(const struct caller *caller, const char *name, json_t **out)
{
    SCOPED_ARENA arena = {0};
    SCOPED_LAYER_STORE cache = {0};
    json_auto_t *record = NULL;
    char key[OCI_HEX_SIZE];

    TRY(layer_store_open(&arena, caller, image_cache_path(&arena, caller), false, &cache));
    TRY(image_find_pulled(&cache, name, key) ?: store_record_read(&cache, key, &record));
    NEED(*out = json_incref(json_object_get(record, "digest") ?: json_null()));
    return 0;
}
