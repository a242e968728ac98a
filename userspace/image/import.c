#include "image/import.h"

#include <inttypes.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/event.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "image/collector.h"
#include "image/unpack.h"
#include "policy/values.h"

#define DOCUMENT_BYTES_MAX (4 << 20)
#define INDEX_DEPTH_MAX 4

struct importer {
    const struct layer_store *cache;
    const char *layout, *tag;
    const char *name, *digest;
    char key[OCI_HEX_SIZE];
    struct image_limits limits;
    struct layer_owner owner;
    struct oci_manifest manifest;
    struct oci_config config;
    int turn; /* one process at a time adds to the cache */
};

static void importer_close(struct importer *importer)
{
    owner_close(&importer->owner);
    json_decref(importer->config.start);
    fd_close(&importer->turn);
}

void cached_image_close(struct cached_image *image)
{
    json_decref(TAKE(image->record));
    layers_release(&image->layers);
}

static int read_limit(const char *variable, const char *usual, uint64_t *out)
{
    const char *text = getenv(variable);
    int result = parse_size(text && *text ? text : usual, out);

    return result < 0 ? fail_within(result, "%s", variable) : 0;
}

int image_limits_read(struct image_limits *out)
{
    TRY(read_limit("BAILEY_IMAGE_SIZE", "32G", &out->each.bytes));
    TRY(read_limit("BAILEY_IMAGE_FILES", "2000000", &out->each.entries));
    return read_limit("BAILEY_IMAGE_CACHE", "64G", &out->cache);
}

void image_key(const char *identity, char key[OCI_HEX_SIZE])
{
    oci_hash(blob_of(identity), key);
}

int image_hold(const struct layer_store *cache, const char *key, struct cached_image *out)
{
    int result = store_record_read(cache, key, &out->record);

    if (result == -EBADMSG ||
        (result == 0 && !text_is(json_member(out->record, "format") ?: "", IMAGE_FORMAT)))
        result = fail(ENOENT, "its record in the cache cannot be read");
    result = result ?: layers_hold(cache, json_object_get(out->record, "layers"), &out->layers);
    if (result < 0)
        cached_image_close(out);
    else
        store_record_touch(cache, key);
    return result;
}

/* Docker's older archive has symlinks, which must not lead out of it. */
static int open_part(const struct importer *importer, const char *name)
{
    struct arena *arena = importer->cache->arena;
    const char *path = arena_printf(arena, "/%s", name);
    struct location part;
    struct stat status;

    NEED(path);
    TRY(locate_below(arena, importer->layout, path, &part));
    NEED(path = arena_printf(arena, "%s%s", importer->layout, part.path));
    SCOPED_FD fd = open_exact(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno("its %s", name);
    return S_ISREG(status.st_mode) ? fd_take(&fd) : fail(EINVAL, "its %s is not a file", name);
}

static int read_document(const struct importer *importer, const struct oci_blob *blob,
                         struct blob *out)
{
    SCOPED_FD fd = open_part(importer, blob->path);
    char hex[OCI_HEX_SIZE];

    TRY(fd);
    int result = fd_read_all(importer->cache->arena, fd, DOCUMENT_BYTES_MAX, out);
    if (result < 0)
        return fail_within(result, "its %s", blob->path);
    oci_hash(*out, hex);
    return !blob->hex || text_is(hex, blob->hex)
               ? 0
               : fail(EBADMSG, "its %s does not match its digest", blob->path);
}

static int read_manifest(struct importer *importer)
{
    struct arena *arena = importer->cache->arena;
    struct oci_blob blob = {.path = "index.json"};
    struct blob text;

    if (!type_at(importer->layout, blob.path) && type_at(importer->layout, "manifest.json")) {
        TRY(read_document(importer, &(struct oci_blob){.path = "manifest.json"}, &text));
        return docker_parse_manifest(arena, text, importer->tag, &importer->manifest);
    }
    for (int depth = 0; depth == 0 || oci_is_index(&blob); depth++) {
        if (depth > INDEX_DEPTH_MAX)
            return fail(ELOOP, "its indexes are more than %d deep", INDEX_DEPTH_MAX);
        TRY(read_document(importer, &blob, &text));
        TRY(oci_parse_index(arena, text, depth ? NULL : importer->tag, depth, &blob));
    }
    TRY(read_document(importer, &blob, &text));
    return oci_parse_manifest(arena, text, &importer->manifest);
}

/* The configuration has the digests of all the layers, so its own identifies the image. */
static int read_config(struct importer *importer, char hex[OCI_HEX_SIZE])
{
    struct blob text;

    TRY(read_manifest(importer));
    TRY(read_document(importer, &importer->manifest.config, &text));
    TRY(oci_parse_config(importer->cache->arena, text, &importer->config));
    oci_hash(text, hex);
    if (importer->config.layers.count != importer->manifest.layers.count)
        return fail(EINVAL, "its manifest and its configuration list different layers");
    return 0;
}

static int take_turn(struct importer *importer, bool with_others)
{
    const struct layer_store *cache = importer->cache;
    struct id_map map;

    if (importer->turn >= 0)
        return 0;
    TRY(image_limits_read(&importer->limits));
    TRY(importer->turn = open_exact(cache->fd, ".", O_RDONLY | O_DIRECTORY));
    if (TEMP_FAILURE_RETRY(flock(importer->turn, LOCK_EX)) < 0)
        return fail_errno("cannot lock the cache %s", cache->path);
    TRY(owner_of_store(cache->caller, with_others, &map));
    return owner_open(cache->caller, map, &importer->owner);
}

/* Unpacks one of the image's layers into the last of `layers`, which is a draft. */
static int unpack_layer(struct importer *importer, size_t index, const held_layers *layers,
                        struct tree_size used, struct tree_size *size)
{
    const struct tree_size most = importer->limits.each;
    const held_layers below = {layers->at, layers->count - 1, 0};
    SCOPED_FD source = open_part(importer, importer->manifest.layers.at[index].path);
    char activity[64];

    TRY(source);
    if (importer->digest && lseek(source, 0, SEEK_DATA) < 0)
        return fail(ENODATA, "a layer was not downloaded");
    if (lseek(source, 0, SEEK_SET) < 0)
        return fail_errno("cannot read a layer");
    snprintf(activity, sizeof(activity), "unpacking layer %zu of %zu", index + 1,
             importer->manifest.layers.count);
    if (importer->digest && !isatty(STDERR_FILENO))
        say("%s", activity);
    int result =
        unpack(&(struct unpacking){.cache = importer->cache,
                                   .owner = &importer->owner,
                                   .mode = "layer",
                                   .source = source,
                                   .digest = importer->config.layers.at[index],
                                   .room = {most.bytes - MIN(used.bytes, most.bytes),
                                            most.entries - MIN(used.entries, most.entries)},
                                   .activity = activity,
                                   .below = below.count ? &below : NULL,
                                   .draft = &layers->at[below.count]},
               size);
    return result < 0 ? fail_within(result, "layer %zu", index + 1) : 0;
}

/* A later pull need not download `blob` again. */
static int commit_last(const struct layer_store *cache, held_layers *layers, const char *id,
                       struct tree_size size, const struct oci_blob *blob)
{
    json_auto_t *about = tree_size_to_json(size);

    NEED(about);
    if (blob && blob->hex)
        NEED(json_object_update_new(about, json_pack("{ss sI}", "blob", blob->hex, "blob_bytes",
                                                     (json_int_t)blob->size)) == 0);
    return layer_commit(cache, &layers->at[layers->count - 1], id, about);
}

/* A layer's files depend on the layers below it, so its id covers theirs. */
static void chain_id(char id[OCI_HEX_SIZE], const char *next)
{
    char both[2 * OCI_HEX_SIZE];

    snprintf(both, sizeof(both), "%s %s", id, next);
    image_key(both, id);
}

static int stack_layers(struct importer *importer, held_layers *layers)
{
    struct tree_size used = {0}, size = {0};
    char id[OCI_HEX_SIZE] = "";

    for (size_t i = 0; i < importer->config.layers.count; i++) {
        chain_id(id, importer->config.layers.at[i]);
        int held = layer_hold(importer->cache, id, layers);

        if (held == -ENOENT)
            held = layer_draft(importer->cache, layers)
                       ?: unpack_layer(importer, i, layers, used, &size)
                       ?: commit_last(importer->cache, layers, id, size,
                                      &importer->manifest.layers.at[i]);
        TRY(held);
        json_auto_t *about = layer_about(importer->cache, id);
        used.bytes += tree_size_of(about).bytes;
        used.entries += tree_size_of(about).entries;
    }
    return 0;
}

/* Where the cache lies on NFS or on another overlay, the image becomes one layer. */
static int flatten_layers(struct importer *importer, held_layers *layers)
{
    struct tree_size size = {0};
    char id[OCI_HEX_SIZE] = "flat";

    layers_release(layers);
    VEC_EACH (layer, &importer->config.layers)
        chain_id(id, *layer);
    int held = layer_hold(importer->cache, id, layers);
    if (held != -ENOENT)
        return held;
    TRY(layer_draft(importer->cache, layers));
    for (size_t i = 0; i < importer->config.layers.count; i++)
        TRY(unpack_layer(importer, i, layers, size, &size));
    return commit_last(importer->cache, layers, id, size, NULL);
}

static int add_image(struct importer *importer, struct cached_image *out)
{
    TRY(take_turn(importer, false));
    int stacked = stack_layers(importer, &out->layers);
    TRY(stacked == -EXDEV ? flatten_layers(importer, &out->layers) : stacked);
    NEED(out->record = json_pack("{ss so ss* so sO}", "format", IMAGE_FORMAT, "name",
                                 json_text(importer->name), "digest", importer->digest, "layers",
                                 layers_to_json(&out->layers), "start", importer->config.start));
    return store_record_write(importer->cache, importer->key, out->record);
}

static int add_archive(struct importer *importer, struct cached_image *out)
{
    const struct layer_store *cache = importer->cache;
    SCOPED_FD source = open_exact(AT_FDCWD, importer->layout, O_RDONLY);
    SCOPED(layers_release) held_layers draft = {0};
    char hex[OCI_HEX_SIZE];

    TRY(source);
    TRY(take_turn(importer, false));
    /* Whoever had the turn may have added it. */
    if (image_hold(cache, importer->key, out) == 0)
        return 0;
    TRY(layer_draft(cache, &draft));
    TRY(unpack(&(struct unpacking){.cache = cache,
                                   .owner = &importer->owner,
                                   .mode = "archive",
                                   .source = source,
                                   .room = importer->limits.each,
                                   .activity = "reading the archive",
                                   .draft = draft.at},
               NULL));
    NEED(importer->layout = arena_printf(cache->arena, "%s/" STORE_LAYERS "/%s/" LAYER_TREE,
                                         cache->path, draft.at->id));
    return read_config(importer, hex) ?: add_image(importer, out);
}

/* Drafts and half an image go at once. The failure that came before is kept. */
static int tidy(struct importer *importer, struct cached_image *image, int result)
{
    SCOPED_FREE char *why = result < 0 ? strdup(error_message()) : NULL;

    if (result < 0)
        cached_image_close(image);
    if (importer->turn >= 0 && images_trim(importer->cache, importer->limits.cache) < 0)
        say("cannot trim the image cache: %s", error_message());
    return result < 0 ? fail(-result, "%s", why ?: "out of memory") : 0;
}

/* An archive is known by its inode and times, which spares opening it again. */
static int identify_archive(struct importer *importer)
{
    struct stat status;

    if (stat(importer->layout, &status) < 0)
        return fail_errno("cannot look at it");
    const char *identity =
        arena_printf(importer->cache->arena, "%ju %ju %jd %jd.%ld %s", (uintmax_t)status.st_dev,
                     (uintmax_t)status.st_ino, (intmax_t)status.st_size,
                     (intmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec, importer->tag ?: "");
    NEED(identity);
    image_key(identity, importer->key);
    return 0;
}

int image_import_path(const struct layer_store *cache, const struct location *source,
                      const char *tag, struct cached_image *out)
{
    SCOPED(importer_close)
    struct importer importer = {.cache = cache, .layout = source->path, .tag = tag, .turn = -1};
    bool is_archive = S_ISREG(source->type);

    TRY(is_archive ? identify_archive(&importer) : read_config(&importer, importer.key));
    int held = image_hold(cache, importer.key, out);
    if (held != -ENOENT)
        return held;
    NEED(importer.name =
             arena_printf(cache->arena, "%s%s%s", source->path, tag ? ":" : "", tag ?: ""));
    return tidy(&importer, out, (is_archive ? add_archive : add_image)(&importer, out));
}

int image_import_pulled(const struct layer_store *cache, const char *layout, const char *name,
                        const char *digest, struct cached_image *out)
{
    SCOPED(importer_close)
    struct importer importer = {
        .cache = cache, .layout = layout, .name = name, .digest = digest, .turn = -1};

    TRY(read_config(&importer, importer.key));
    image_key(name, importer.key);
    return tidy(&importer, out, add_image(&importer, out));
}

int image_add_owners(const struct layer_store *cache, held_layers *layers)
{
    SCOPED(importer_close) struct importer importer = {.cache = cache, .turn = -1};
    char id[LAYER_ID_SIZE];
    struct tree_size size = {0};
    struct id_map map;

    TRY(owner_of_store(cache->caller, true, &map));
    snprintf(id, sizeof(id), "%.64s-%u-%u", layers->at[layers->count - 1].id, map.others.uid,
             map.others.gid);
    int held = layer_hold(cache, id, layers);
    if (held == -ENOENT)
        held = take_turn(&importer, true) ?: layer_hold(cache, id, layers);
    if (held != -ENOENT)
        return held;
    TRY(layer_draft(cache, layers));
    int made = unpack(&(struct unpacking){.cache = cache,
                                          .owner = &importer.owner,
                                          .mode = "owners",
                                          .source = -1,
                                          .activity = "giving the image's files to their owners",
                                          .below = &(held_layers){layers->at, layers->count - 1, 0},
                                          .draft = &layers->at[layers->count - 1]},
                      &size);
    if (made != -EXDEV)
        return made ?: commit_last(cache, layers, id, size, NULL);
    say("all of the image's files are root's, since %s", error_message());
    fd_close(&layers->at[--layers->count].folder);
    return layers_collect(cache, NULL);
}
