/* The control files of one gitdir, read into memory, so that what is judged is what is written. */
#pragma once

#include "git/admit.h"

#define PACKED_REFS "packed-refs"
#define REFTABLE "reftable"
#define REFTABLE_LIST REFTABLE "/tables.list"

struct git_file {
    const char *name;
    struct blob content; /* a symlink's target; empty for all else that is no regular file */
    mode_t mode;         /* with its type, which is 0 for what cannot be read */
    ino_t inode;         /* 0 for a packed ref */
    off_t size;
    struct timespec modified;
};

typedef VEC(struct git_file) git_files;

struct git_listing {
    git_files files;    /* sorted by name */
    uint64_t signature; /* it changes when a file does, unless `recent` */
    bool recent;
};

/* Lists them without content. For a view, a folder that git has no use for counts as a file. */
int git_files_list(struct arena *arena, int gitdir, bool is_view, struct git_listing *out);

/* Reads what was listed, but for a file whose mode is now 0. It is -EAGAIN if anything changed
 * meanwhile. */
int git_files_load(struct arena *arena, int gitdir, bool is_view, struct git_listing *listing);

/* Makes each packed ref a file of its own, and the whole reftable one file. */
int git_files_unify(struct arena *arena, git_files *files);

void git_files_sort(git_files *files);

/* One with no content if there is none. */
struct git_file git_files_find(const git_files *files, const char *name);

int git_files_encode(struct arena *arena, const git_files *files, struct blob *out);
int git_files_decode(struct arena *arena, struct blob bytes, git_files *out);
