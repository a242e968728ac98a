/* The record that a killed supervisor leaves. */
#include <string.h>

#include "sandbox/record.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_ARENA arena = {0};
    entry_list entries = {0};

    if (record_parse(&arena, (struct blob){(const char *)data, size}, &entries) < 0)
        return 0;
    VEC_EACH (entry, &entries)
        if (entry->kind >= ENTRY_KINDS || *entry->path != '/' || strlen(entry->path) >= size)
            abort();
    return 0;
}
