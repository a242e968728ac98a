/* What an ELF file asks of the dynamic loader. */
#pragma once

#include "base/arena.h"

#define ELF_LIBRARIES_MAX 256

struct elf_needs {
    const char *loader; /* or null */
    const char *search; /* its run path as it is written, or null */
    strings libraries;
};

/* Returns 1 for a 64-bit ELF file, and 0 for any other. A part that is malformed is left out. */
int elf_read_needs(struct arena *arena, int fd, struct elf_needs *out);
