/*
 * The one copier. A reader turns files and folders into a series of entries and their data, and a
 * writer turns such a series back. Someone hostile may be changing either tree meanwhile, so each
 * name is opened from its folder's descriptor, and no symlink is followed.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

#define TREE_CHUNK_SIZE 65536
#define TREE_DEPTH_MAX 256
#define TREE_DRAFT ".bailey-draft-" /* how the name of a file starts until it is whole */

struct tree_entry {
    const char *path;
    const char *target;  /* of a symlink, or empty */
    const char *skipped; /* why it has no content, or empty */
    uint32_t mode;       /* with its type */
    uint64_t size;       /* a writer extends a file to it, which keeps a hole at the end */
    int64_t modified;    /* nanoseconds; a writer takes 0 for now */
    bool own;            /* it belongs to the reader's user */
};

/* Whether a copy carries this kind of entry. */
static inline bool tree_carries(uint32_t mode, bool symlinks)
{
    return S_ISREG(mode) || S_ISDIR(mode) || (S_ISLNK(mode) && symlinks);
}

struct tree_reader {
    /*
     * Returns 1 to pass over the entry's content. If that cannot be read, `error` is the failure.
     */
    int (*on_entry)(void *context, const struct tree_entry *entry, int error);
    /* Null leaves files unopened. */
    int (*on_data)(void *context, uint64_t offset, const char *data, size_t size);
    void *context;
    unsigned depth; /* how many levels it goes down; all of them if it is TREE_DEPTH_MAX */
    bool named;     /* the user named the top, so it may be a symlink or a pipe */
    bool sparse;    /* it passes over holes */
    bool forces;    /* it gives the owner back the right to read; only for a task that has ended */
    char path[PATH_MAX]; /* what entries call the top, which the caller sets; then the latest */
};

int tree_read(struct tree_reader *reader, int folder, const char *name);

struct tree_writer {
    int top;            /* borrowed; entries' paths start there */
    const char *prefix; /* what messages put before such a path */
    bool to_host;       /* the umask applies, the owner may always write, and a repository stays */
    bool in_place;      /* else a file gets its name only once it is whole */
    int folder, file;
    char *path, draft[32];
    struct tree_entry entry;
    struct late_mode *late_modes; /* of folders that cannot be filled once they have them */
};

#define TREE_WRITER(...) ((struct tree_writer){.folder = -1, .file = -1, __VA_ARGS__})

/*
 * Completes the file before it, and makes the folders above. It returns 1, and writes nothing, for
 * a .git that the host has already, since its hooks and settings would run programs there.
 */
int tree_write_entry(struct tree_writer *writer, const struct tree_entry *entry);
int tree_write_data(struct tree_writer *writer, uint64_t offset, const char *data, size_t size);
int tree_write_end(struct tree_writer *writer);

/* Removes a file that is not whole. */
void tree_writer_close(struct tree_writer *writer);

/* Opens the folder that holds `path`, and with `makes` makes those that are missing. */
int tree_open_parent(int top, const char *prefix, const char *path, bool makes);
