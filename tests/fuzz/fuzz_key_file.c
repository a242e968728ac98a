/* The file of --keys. No key gets a local user's number, nor that of a caller with another name. */
#include "daemon/key_file.h"

#include "base/text.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_ARENA arena = {0};
    key_lines lines = {0};

    if (key_file_parse(&arena, "keys", (struct blob){(const char *)data, size}, &lines) < 0)
        REQUIRE(lines.count == 0);
    VEC_EACH (line, &lines) {
        REQUIRE(strlen(line->name) < CALLER_NAME_SIZE && line->rate > 0);
        if (!line->hash)
            continue;
        REQUIRE(line->number > KEY_CALLER_FIRST && line->number != ANY_USER);
        VEC_EACH (other, &lines)
            REQUIRE(!other->hash ||
                    (other->number == line->number) == text_is(other->name, line->name));
    }
    return 0;
}
