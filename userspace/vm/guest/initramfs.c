#include "vm/guest/initramfs.h"

#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/replace.h"
#include "base/text.h"
#include "vm/terms.h"

#define FILE_BYTES_MAX (256 << 20)
#define HEADER_SIZE 110

/* An entry of a cpio archive, in the format "newc". */
static int add_entry(int archive, const char *path, mode_t mode, struct blob content)
{
    size_t name_size = strlen(path) + 1;

    if (dprintf(archive, "070701%08x%08x%016x%08x%08x%08zx%032x%08zx%08x%s", 0, mode, 0, 1, 0,
                content.size, 0, name_size, 0, path) < 0)
        return fail_errno("cannot write the guest's initramfs");
    TRY(fd_write_all(archive, "\0\0\0", 1 + -(HEADER_SIZE + name_size) % 4));
    TRY(fd_write_all(archive, content.data, content.size));
    return fd_write_all(archive, "\0\0", -content.size % 4);
}

static int add_file(int archive, const char *source, const char *path)
{
    SCOPED_ARENA arena = {0};
    struct blob content;

    TRY(file_load(&arena, AT_FDCWD, source, FILE_BYTES_MAX, &content));
    for (const char *end = path; (end = strchr(end + 1, '/'));) {
        const char *folder = arena_strndup(&arena, path, end - path);

        NEED(folder);
        TRY(add_entry(archive, folder + 1, S_IFDIR | 0755, blob_of("")));
    }
    return add_entry(archive, path + 1, S_IFREG | 0755, content);
}

static int add_library(struct dl_phdr_info *library, size_t size, void *archive)
{
    (void)size;
    return *library->dlpi_name == '/'
               ? add_file(*(int *)archive, library->dlpi_name, library->dlpi_name)
               : 0;
}

/* A line names a module, and then all that it needs, of which the last loads first. */
int modules_list(struct arena *arena, const char *dependencies, const char *name, strings *out)
{
    char *lines = arena_strdup(arena, dependencies);

    NEED(lines);
    for (char *line; (line = strsep(&lines, "\n"));) {
        const char *module = strsep(&line, ":");

        if (!line || !text_after(text_after(path_name(module), name) ?: "", ".ko"))
            continue;
        for (char *space; (space = strrchr(line, ' ')); *space = '\0')
            if (space[1] && !strings_have(out, space + 1))
                TRY(VEC_PUSH(arena, out, space + 1));
        return strings_have(out, module) ? 0 : VEC_PUSH(arena, out, module);
    }
    return 0;
}

static int add_modules(int archive)
{
    static const char *const needed[] = {"virtio_mmio", "virtio_console", "fuse", "tun"};
    struct blob dependencies = blob_of("");
    SCOPED_ARENA arena = {0};
    strings files = {0};

    if (entry_exists(AT_FDCWD, VM_MODULES))
        TRY(file_load(&arena, AT_FDCWD, VM_MODULES "/modules.dep", FILE_BYTES_MAX, &dependencies));
    ARRAY_EACH (name, needed)
        TRY(modules_list(&arena, dependencies.data, *name, &files));
    VEC_EACH (file, &files) {
        const char *source = path_join(&arena, VM_MODULES, *file);
        const char *path =
            arena_printf(&arena, INITRAMFS_MODULES "/%03td-%s", file - files.at, path_name(*file));

        NEED(source && path);
        TRY(add_file(archive, source, path));
    }
    return 0;
}

int initramfs_build(void)
{
    static const char cache[] = "/etc/ld.so.cache";
    SCOPED_FD archive = memfd_create("initramfs", MFD_CLOEXEC);

    if (archive < 0)
        return fail_errno("cannot make a memory file");
    TRY(add_file(archive, "/proc/self/exe", "/init"));
    TRY(dl_iterate_phdr(add_library, &archive));
    if (entry_exists(AT_FDCWD, cache))
        TRY(add_file(archive, cache, cache));
    TRY(add_modules(archive));
    TRY(add_entry(archive, "TRAILER!!!", 0, blob_of("")));
    return fd_take(&archive);
}
