/* Descriptors, and whole reads and writes. */
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/types.h>

#include "base/arena.h"

/* Closes *fd if it is open, and marks it closed. errno is left as it was. */
void fd_close(int *fd);
void dir_close(DIR **dir);

#define SCOPED_FD SCOPED(fd_close) int
#define SCOPED_DIR SCOPED(dir_close) DIR

static inline int fd_take(int *fd)
{
    int taken = *fd;

    *fd = -1;
    return taken;
}

/* Opens /dev/null for any that is closed, whose place the next file opened would take. */
int standard_streams_fill(void);

/* Writes everything, waiting where the descriptor does not block. */
int fd_write_all(int fd, const void *data, size_t size);

/* Reads to the end into a NUL-terminated buffer. More than `limit` bytes is -EFBIG. */
int fd_read_all(struct arena *arena, int fd, size_t limit, struct blob *out);

/* A memory file that holds `content`, for execveat(). */
int memory_program(const char *name, struct blob content);

/* For small kernel files. file_read() drops a final newline, and returns the length. */
int file_read(int dir, const char *path, char *buffer, size_t size);
int file_write(int dir, const char *path, const char *text);

/*
 * Opens a path of any length, and fails with ELOOP if a symlink is on the way. With
 * O_PATH | O_NOFOLLOW the last name may be a symlink, which is then what is opened. O_CREAT
 * makes a file of mode 0666, less the umask.
 */
int open_exact(int dir, const char *path, int flags);

/* Opens the same file anew, so that its flags are not shared with `fd`. */
int fd_reopen(int fd, int flags);

/* Lists a folder without following a symlink at `path`. Null on failure, with errno. */
DIR *dir_open(int dir, const char *path);

/* The next entry other than "." and "..". At the end it is null and errno is 0. */
struct dirent *dir_next(DIR *dir);

/* The type of an entry as S_IFMT bits, or 0 if it has gone. */
mode_t dir_entry_type(DIR *dir, const struct dirent *entry);

/* False if it cannot be listed. */
bool folder_is_empty(int dir, const char *path);

/* A symlink counts, and in doubt there is something. */
bool entry_exists(int dir, const char *name);

/* Makes a folder and those above it, where they are missing, with mode 0700. */
int private_folders_make(struct arena *arena, const char *path);
