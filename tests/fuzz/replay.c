/* Stands in for libFuzzer, and gives a target each file that is named, once. */
#include <stdio.h>

#include "base/fd.h"
#include "base/replace.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        SCOPED_ARENA arena = {0};
        struct blob seed;

        fprintf(stderr, "%s\n", argv[i]);
        REQUIRE(file_load(&arena, AT_FDCWD, argv[i], 1 << 20, &seed) == 0);
        /* A copy of just that size lets the sanitizer see a read past its end. */
        SCOPED_FREE uint8_t *data = malloc(seed.size ?: 1);
        REQUIRE(data);
        LLVMFuzzerTestOneInput(memcpy(data, seed.data, seed.size), seed.size);
    }
    return argc < 2;
}
