/* A snapshot's record. */
#include "base/text.h"
#include "fuzz.h"
#include "image/snapshot.h"

static void check_ids(const json_t *ids)
{
    JSON_EACH (id, ids)
        REQUIRE(json_string_length(id) && !strpbrk(json_string_value(id), "/.,:\\"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_auto_t *record = json_loadb((const char *)data, size, 0, NULL);

    if (snapshot_check(record) < 0)
        return 0;
    /* They become the names of folders, and an overlay's options. */
    check_ids(json_object_get(record, "layers"));
    check_ids(json_object_get(record, "image_layers"));
    REQUIRE(*json_member(record, "home") == '/' && !strstr(json_member(record, "home"), "/../"));
    REQUIRE(json_member(record, "image") || !json_flag(record, "writable_root"));
    return 0;
}
