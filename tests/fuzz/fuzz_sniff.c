/* The first bytes of a tunnel. A verdict on some bytes must stand when more arrive. */
#include "fuzz.h"
#include "gateway/sniff.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char name[HOST_NAME_SIZE], early_name[HOST_NAME_SIZE];
    enum sniffed whole = sniff(data, size, name), early = sniff(data, size / 2, early_name);

    if (early > SNIFF_PARTIAL_TEXT)
        REQUIRE(early == whole && (early != SNIFF_TLS || strcmp(name, early_name) == 0));
    return 0;
}
