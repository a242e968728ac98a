/* The index, the manifest and the configuration of an OCI image. */
#include "fuzz.h"
#include "image/oci_image.h"

static void check_blob(const struct oci_blob *blob)
{
    REQUIRE(strspn(blob->hex, "0123456789abcdef") == OCI_HEX_SIZE - 1 &&
            !blob->hex[OCI_HEX_SIZE - 1]);
    REQUIRE(blob->size >= 0);
}

/* What is written for umoci must read back as the same layers. */
static void check_manifest(struct arena *arena, const struct oci_manifest *manifest)
{
    const char *text = oci_write_manifest(arena, manifest);
    struct oci_manifest again;

    REQUIRE(text && oci_parse_manifest(arena, (struct blob){text, strlen(text)}, &again) == 0);
    REQUIRE(again.layers.count == manifest->layers.count);
    check_blob(&manifest->config);
    VEC_EACH (layer, &manifest->layers)
        check_blob(layer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const tags[] = {NULL, "latest"};
    const struct blob text = {(const char *)data, size};
    SCOPED_ARENA arena = {0};
    struct oci_manifest manifest;
    struct oci_blob blob;
    strings variables = {0};

    ARRAY_EACH (tag, tags)
        if (oci_parse_index(&arena, text, *tag, &blob) == 0)
            check_blob(&blob);
    if (oci_parse_manifest(&arena, text, &manifest) == 0)
        check_manifest(&arena, &manifest);
    if (oci_parse_config(&arena, text, &variables) == 0)
        VEC_EACH (variable, &variables)
            REQUIRE(strchr(*variable, '=') > *variable);
    return 0;
}
