/*
 * Preloaded into the programs of a gVisor sandbox. Releases before November 2023 refuse the flag
 * AT_NO_AUTOMOUNT, which ls, stat and find pass, though gVisor has no automounts to follow. This is
 * a courtesy and no boundary. It links no C library, so that it loads beside any.
 */
#include <sys/syscall.h>

#define NO_AUTOMOUNT 0x800

long syscall(long number, ...);

int statx(int folder, const char *path, int flags, unsigned mask, void *out)
{
    return (int)syscall(SYS_statx, folder, path, flags & ~NO_AUTOMOUNT, mask, out);
}

int fstatat(int folder, const char *path, void *out, int flags)
{
    return (int)syscall(SYS_newfstatat, folder, path, out, flags & ~NO_AUTOMOUNT);
}

int fstatat64(int folder, const char *path, void *out, int flags) __attribute__((alias("fstatat")));
