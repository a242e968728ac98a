/* Changes one file of a gitdir as git does, under its lock, so that git may be at work there too.
 */
#pragma once

#include "git/guard/files.h"

#define DRAFT "draft"

struct git_store {
    struct arena *arena;
    const char *path;
    int gitdir;
    int drafts;             /* a folder of our own on the same filesystem */
    struct git_file packed; /* its packed-refs, as last seen */
};

/*
 * Replaces the file that was `seen` with `wanted`, or deletes it if that has no content. It is
 * -EAGAIN if git holds the lock or has changed the file, and -EEXIST if another name is in the way.
 */
int git_store_put(struct git_store *store, struct git_file seen, struct git_file wanted);

/* Opens a folder, which it makes with those above it if need be. It follows no symlink. */
int git_folder_make(int top, const char *path);

/* Makes a new file that nobody may run. A `mode` without permissions gets the usual ones. */
int git_file_create(int folder, const char *name, const struct git_file *file);

/* The same, in place of what an earlier try may have begun. */
int git_file_renew(int folder, const char *name, const struct git_file *file);

/* It need not be there. */
int git_file_remove(int folder, const char *name);
