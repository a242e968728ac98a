/* /etc/subuid and /etc/subgid. */
#include "enforce/subordinate.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    unsigned first = 0, count = subordinate_range_parse(text, "builder", 1000, &first);

    REQUIRE(!count || (first > 0 && count < ID_BLOCK && first + count > first));
    REQUIRE(!count || strstr(text, "builder:") || strstr(text, "1000:"));
    free(text);
    return 0;
}
