#include "image/oci_image.h"

#include <sha2.h>

#include "base/architecture.h"
#include "base/text.h"
#include "image/reference.h"

#define VARIABLES_MAX 4096
#define SEVERAL "it holds several images; choose one with PATH:TAG"

void oci_hash(struct blob text, char hex[OCI_HEX_SIZE])
{
    SHA256Data((const uint8_t *)text.data, text.size, hex);
}

static int load(struct blob text, const char *what, json_type type, json_t **out)
{
    json_error_t error;

    *out = json_loadb(text.data, text.size, JSON_REJECT_DUPLICATES, &error);
    if (!*out || json_typeof(*out) != type)
        return fail(EINVAL, "its %s is not a JSON %s%s%s", what,
                    type == JSON_ARRAY ? "array" : "object", *out ? "" : ": ",
                    *out ? "" : error.text);
    return 0;
}

/* The digest becomes a file's name, so it must be nothing but a digest. */
static int read_digest(struct arena *arena, const json_t *json, const char **hex)
{
    const char *digest = json_string_value(json) ?: "";

    if (!is_digest(digest))
        return fail(EINVAL, "'%.80s' is not a SHA-256 digest", digest);
    NEED(*hex = arena_strdup(arena, strchr(digest, ':') + 1));
    return 0;
}

static int read_blob(struct arena *arena, const json_t *json, struct oci_blob *out)
{
    const json_t *size = json_object_get(json, "size");
    const char *hex;

    TRY(read_digest(arena, json_object_get(json, "digest"), &hex));
    if (!json_is_integer(size) || json_integer_value(size) < 0)
        return fail(EINVAL, "sha256:%s has no size", hex);
    *out = (struct oci_blob){arena_printf(arena, "blobs/sha256/%s", hex), hex,
                             arena_strdup(arena, json_member(json, "mediaType") ?: ""),
                             json_integer_value(size)};
    NEED(out->path && out->type);
    return 0;
}

static bool suits_machine(const json_t *platform)
{
    return text_is(json_member(platform, "os") ?: "linux", "linux") &&
           text_is(json_member(platform, "architecture") ?: ARCHITECTURE_OCI, ARCHITECTURE_OCI);
}

/* Tools write either the tag alone or the whole name. */
static bool is_tagged(const char *name, const char *tag)
{
    return name && (text_is(name, tag) || (text_ends_with(name, tag) &&
                                           strchr(":/", name[strlen(name) - strlen(tag) - 1])));
}

/* Attestations and signatures are listed beside the images that they are about. */
static bool is_candidate(const json_t *entry, const char *tag)
{
    const json_t *notes = json_object_get(entry, "annotations");

    if (!suits_machine(json_object_get(entry, "platform")) ||
        json_object_get(notes, "vnd.docker.reference.type") ||
        json_object_get(notes, "io.containerd.manifest.subject") ||
        !text_ends_with(json_member(entry, "artifactType") ?: "image.config.v1+json",
                        "image.config.v1+json"))
        return false;
    return !tag || is_tagged(json_member(notes, "org.opencontainers.image.ref.name"), tag) ||
           is_tagged(json_member(notes, "io.containerd.image.name"), tag);
}

/* Of an architecture's variants, the lowest runs on the most processors. */
int oci_parse_index(struct arena *arena, struct blob text, const char *tag, bool nested,
                    struct oci_blob *out)
{
    json_auto_t *index = NULL;
    struct oci_blob chosen = {0}, blob;
    const char *lowest = NULL;
    bool several = false;

    TRY(load(text, "index", JSON_OBJECT, &index));
    JSON_EACH (entry, json_object_get(index, "manifests")) {
        const char *variant = json_member(json_object_get(entry, "platform"), "variant") ?: "";
        int order = lowest ? strverscmp(variant, lowest) : -1;

        if (!is_candidate(entry, tag))
            continue;
        TRY(read_blob(arena, entry, &blob));
        several = order < 0 ? false : several || (order == 0 && !text_is(chosen.hex, blob.hex));
        if (order < 0) {
            chosen = blob;
            lowest = variant;
        }
    }
    if (!chosen.hex)
        return fail(ENOENT, "it holds no image%s%s for linux/" ARCHITECTURE_OCI,
                    tag ? " with the tag " : "", tag ?: "");
    if (several && !nested)
        return fail(EINVAL, SEVERAL);
    *out = chosen;
    return 0;
}

bool oci_is_index(const struct oci_blob *blob)
{
    return text_ends_with(blob->type, ".index.v1+json") ||
           text_ends_with(blob->type, ".list.v2+json");
}

static int check_layer_count(size_t count)
{
    if (count == 0 || count > OCI_LAYERS_MAX)
        return fail(EINVAL, "it has %zu layers, and must have from 1 to %d", count, OCI_LAYERS_MAX);
    return 0;
}

int oci_parse_manifest(struct arena *arena, struct blob text, struct oci_manifest *out)
{
    struct oci_manifest manifest = {0};
    json_auto_t *json = NULL;

    TRY(load(text, "manifest", JSON_OBJECT, &json));
    TRY(read_blob(arena, json_object_get(json, "config"), &manifest.config));
    JSON_EACH (entry, json_object_get(json, "layers")) {
        struct oci_blob layer;

        TRY(read_blob(arena, entry, &layer));
        if (!text_ends_with(layer.type, "gzip") && !text_ends_with(layer.type, "zstd") &&
            !text_ends_with(layer.type, ".tar"))
            return fail(ENOTSUP,
                        "a layer is of the type '%.100s'; save the image with gzip, with zstd or "
                        "uncompressed",
                        layer.type);
        TRY(VEC_PUSH(arena, &manifest.layers, layer));
    }
    TRY(check_layer_count(manifest.layers.count));
    *out = manifest;
    return 0;
}

static int read_path(struct arena *arena, const json_t *json, struct oci_blob *out)
{
    *out = (struct oci_blob){.path = arena_strdup(arena, json_string_value(json) ?: "")};
    NEED(out->path);
    return *out->path ? 0 : fail(EINVAL, "its manifest lacks the path of a layer or configuration");
}

int docker_parse_manifest(struct arena *arena, struct blob text, const char *tag,
                          struct oci_manifest *out)
{
    struct oci_manifest manifest = {0};
    json_auto_t *images = NULL;
    const json_t *chosen = NULL;

    TRY(load(text, "manifest", JSON_ARRAY, &images));
    JSON_EACH (image, images) {
        bool suits = !tag;

        JSON_EACH (name, json_object_get(image, "RepoTags"))
            suits = suits || is_tagged(json_string_value(name), tag);
        if (suits && chosen)
            return fail(EINVAL, SEVERAL);
        chosen = suits ? image : chosen;
    }
    if (!chosen)
        return fail(ENOENT, "it holds no image%s%s", tag ? " with the tag " : "", tag ?: "");
    TRY(read_path(arena, json_object_get(chosen, "Config"), &manifest.config));
    JSON_EACH (entry, json_object_get(chosen, "Layers")) {
        struct oci_blob layer;

        TRY(read_path(arena, entry, &layer) ?: VEC_PUSH(arena, &manifest.layers, layer));
    }
    TRY(check_layer_count(manifest.layers.count));
    *out = manifest;
    return 0;
}

static int add_words(json_t *words, const json_t *more, const char *what)
{
    JSON_EACH (word, more) {
        if (!json_is_string(word))
            return fail(EINVAL, "its %s must be a list of strings", what);
        NEED(json_array_append(words, word) == 0);
    }
    return 0;
}

int oci_parse_config(struct arena *arena, struct blob text, struct oci_config *out)
{
    json_auto_t *json = NULL;
    json_auto_t *variables = json_array();
    json_auto_t *command = json_array();
    struct oci_config config = {0};

    TRY(load(text, "configuration", JSON_OBJECT, &json));
    if (!suits_machine(json))
        return fail(ENOEXEC, "it is for %.20s/%.20s, and this machine is linux/" ARCHITECTURE_OCI,
                    json_member(json, "os") ?: "linux",
                    json_member(json, "architecture") ?: ARCHITECTURE_OCI);
    JSON_EACH (digest, json_object_get(json_object_get(json, "rootfs"), "diff_ids")) {
        const char *hex;

        TRY(read_digest(arena, digest, &hex) ?: VEC_PUSH(arena, &config.layers, hex));
    }
    const json_t *start = json_object_get(json, "config");
    TRY(add_words(variables, json_object_get(start, "Env"), "environment"));
    JSON_EACH (variable, variables) {
        const char *entry = json_string_value(variable);

        if (*entry == '=' || !strchr(entry, '=') || json_array_size(variables) > VARIABLES_MAX)
            return fail(EINVAL, "its environment must be at most %d of NAME=VALUE", VARIABLES_MAX);
    }
    TRY(add_words(command, json_object_get(start, "Entrypoint"), "entry point"));
    /* That is how an image clears the entry point of the one that it was built from. */
    if (json_array_size(command) == 1 && !json_string_length(json_array_get(command, 0)))
        json_array_clear(command);
    TRY(add_words(command, json_object_get(start, "Cmd"), "command"));
    NEED(config.start = json_pack("{sO sO ss ss}", "env", variables, "command", command, "folder",
                                  json_member(start, "WorkingDir") ?: "", "user",
                                  json_member(start, "User") ?: ""));
    *out = config;
    return 0;
}
