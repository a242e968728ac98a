/* What describes an image: its name, index, manifest and configuration, and its layers' names. */
#include "base/text.h"
#include "fuzz.h"
#include "image/oci_image.h"
#include "image/reference.h"
#include "unpack/extract.h"

static void check_blob(const struct oci_blob *blob)
{
    REQUIRE(strspn(blob->hex, "0123456789abcdef") == OCI_HEX_SIZE - 1 &&
            !blob->hex[OCI_HEX_SIZE - 1]);
    REQUIRE(blob->size >= 0 && text_is(text_after(blob->path, "blobs/sha256/"), blob->hex));
}

static void read_documents(struct arena *arena, struct blob text)
{
    static const char *const tags[] = {NULL, "latest"};
    struct oci_manifest manifest;
    struct oci_config config;
    struct oci_blob blob;

    ARRAY_EACH (tag, tags) {
        if (oci_parse_index(arena, text, *tag, !*tag, &blob) == 0)
            check_blob(&blob);
        if (docker_parse_manifest(arena, text, *tag, &manifest) == 0)
            REQUIRE(*manifest.config.path && manifest.layers.count - 1 < OCI_LAYERS_MAX);
    }
    if (oci_parse_manifest(arena, text, &manifest) == 0) {
        check_blob(&manifest.config);
        VEC_EACH (layer, &manifest.layers)
            check_blob(layer);
    }
    if (oci_parse_config(arena, text, &config) < 0)
        return;
    JSON_EACH (variable, json_object_get(config.start, "env"))
        REQUIRE(strchr(json_string_value(variable), '=') > json_string_value(variable));
    json_decref(config.start);
}

/* The whole name is an argument of skopeo's, and must mean the same when it is read again. */
static void read_reference(struct arena *arena, const char *text)
{
    struct reference name, again;

    if (reference_parse(arena, text, &name) < 0)
        return;
    REQUIRE(*name.whole != '-' && !name.whole[strspn(name.whole, LETTERS_AND_DIGITS "._-:/@[]")]);
    if (reference_parse(arena, name.whole, &again) == 0)
        REQUIRE(text_is(again.whole, name.whole));
}

static void read_entry_name(struct arena *arena, const char *text)
{
    char *path;
    int meaning = extract_read_name(arena, text, &path);

    if (meaning < 0)
        return;
    REQUIRE(*path == '/' && !strstr(path, "//") && !strstr(path, "/../") && !strstr(path, "/./"));
    REQUIRE(!text_ends_with(path, "/..") && !text_ends_with(path, "/."));
    REQUIRE(path[1] || meaning == ENTRY_IS_ROOT || meaning == ENTRY_IS_OPAQUE);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_ARENA arena = {0};
    const char *text = arena_strndup(&arena, (const char *)data, size);

    REQUIRE(text);
    read_documents(&arena, (struct blob){(const char *)data, size});
    read_reference(&arena, text);
    read_entry_name(&arena, text);
    return 0;
}
