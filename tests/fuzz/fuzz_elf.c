/* A program that a sandbox wrote, as the search for its toolchain reads it. */
#include <limits.h>
#include <string.h>

#include "base/fd.h"
#include "fuzz.h"
#include "plan/resolve/elf.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_FD fd = memory_program("fuzz", (struct blob){(const char *)data, size});
    struct elf_needs needs = {0};
    SCOPED_ARENA arena = {0};

    REQUIRE(fd >= 0 && elf_read_needs(&arena, fd, &needs) >= 0);
    REQUIRE(needs.libraries.count <= ELF_LIBRARIES_MAX);
    VEC_EACH (library, &needs.libraries)
        REQUIRE(**library && strlen(*library) < PATH_MAX &&
                memmem(data, size, *library, strlen(*library) + 1));
    return 0;
}
