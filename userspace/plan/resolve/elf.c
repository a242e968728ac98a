/* A sandbox may have written the file, so each part is read by itself into a buffer of fixed size.
 */
#include "plan/resolve/elf.h"

#include <elf.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/shortage.h"

#define SEGMENTS_MAX 64
#define ENTRIES_MAX (ELF_LIBRARIES_MAX + 64)

/* Returns how many whole items it got. */
static size_t read_items(int fd, uint64_t offset, void *items, size_t size, size_t count)
{
    int got = offset > INT64_MAX / 2
                  ? -1
                  : looked_at("a program", (int)pread(fd, items, size * count, (off_t)offset));

    return got < 0 ? 0 : got / size;
}

static int read_string(struct arena *arena, int fd, uint64_t offset, const char **out)
{
    char text[PATH_MAX];
    size_t size = read_items(fd, offset, text, 1, sizeof(text));

    *out = NULL;
    if (size && memchr(text, '\0', size) && *text)
        NEED(*out = arena_strdup(arena, text));
    return 0;
}

static int read_dynamic(struct arena *arena, int fd, const Elf64_Phdr *segments,
                        size_t segment_count, const Elf64_Phdr *dynamic, struct elf_needs *needs)
{
    Elf64_Dyn entries[ENTRIES_MAX];
    size_t most = read_items(fd, dynamic->p_offset, entries, sizeof(*entries),
                             MIN(dynamic->p_filesz / sizeof(*entries), COUNT(entries)));
    uint64_t address = 0, table = 0;
    size_t count = 0;

    for (; count < most && entries[count].d_tag != DT_NULL; count++)
        address = entries[count].d_tag == DT_STRTAB ? entries[count].d_un.d_ptr : address;
    for (const Elf64_Phdr *part = segments; part < segments + segment_count; part++)
        if (part->p_type == PT_LOAD && address - part->p_vaddr < part->p_filesz)
            table = address - part->p_vaddr + part->p_offset;
    for (const Elf64_Dyn *entry = entries; table && entry < entries + count; entry++) {
        const char *library = NULL;

        if (entry->d_tag == DT_RUNPATH || (entry->d_tag == DT_RPATH && !needs->search))
            TRY(read_string(arena, fd, table + entry->d_un.d_val, &needs->search));
        if (entry->d_tag == DT_NEEDED && needs->libraries.count < ELF_LIBRARIES_MAX)
            TRY(read_string(arena, fd, table + entry->d_un.d_val, &library));
        if (library)
            TRY(VEC_PUSH(arena, &needs->libraries, library));
    }
    return 0;
}

int elf_read_needs(struct arena *arena, int fd, struct elf_needs *out)
{
    const Elf64_Phdr *loader = NULL, *dynamic = NULL;
    Elf64_Phdr segments[SEGMENTS_MAX];
    struct elf_needs needs = {0};
    Elf64_Ehdr head;

    if (!read_items(fd, 0, &head, sizeof(head), 1) || memcmp(head.e_ident, ELFMAG, SELFMAG) != 0 ||
        head.e_ident[EI_CLASS] != ELFCLASS64 || head.e_phentsize != sizeof(*segments))
        return 0;
    size_t count = read_items(fd, head.e_phoff, segments, sizeof(*segments),
                              MIN(head.e_phnum, COUNT(segments)));
    for (const Elf64_Phdr *part = segments; part < segments + count; part++) {
        loader = part->p_type == PT_INTERP ? part : loader;
        dynamic = part->p_type == PT_DYNAMIC ? part : dynamic;
    }
    if (loader)
        TRY(read_string(arena, fd, loader->p_offset, &needs.loader));
    if (dynamic)
        TRY(read_dynamic(arena, fd, segments, count, dynamic, &needs));
    *out = needs;
    return 1;
}
