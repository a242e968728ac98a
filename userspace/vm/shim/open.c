/*
 * Preloaded into QEMU, which before 9.0 has no option for either of these. It asks to write the
 * saved guest even for a private copy, and it opens /dev/kvm by name, which its user may not do.
 * This holds no boundary: the saved guest lies on a read-only mount with or without it.
 */
#undef _FORTIFY_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

int open64(const char *path, int flags, ...) // NOLINT: the header has reserved names
{
    const char *kvm = getenv("KVM");
    va_list rest;

    if (kvm && strcmp(path, "/dev/kvm") == 0)
        return fcntl((int)strtol(kvm, NULL, 10), F_DUPFD_CLOEXEC, 0);
    va_start(rest, flags);
    int fd = openat(AT_FDCWD, path, flags, flags & O_CREAT ? va_arg(rest, int) : 0);
    va_end(rest);
    if (fd < 0 && (errno == EROFS || errno == EACCES) && (flags & ~O_CLOEXEC) == O_RDWR)
        return openat(AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    return fd;
}

/* What a fortified program calls. */
int __open64_2(const char *path, int flags) // NOLINT: the C library's name
{
    return open64(path, flags);
}
