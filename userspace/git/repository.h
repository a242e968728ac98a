/* Where a repository's parts lie. A gitdir is the folder that holds git's control files. */
#pragma once

#include <sys/stat.h>

#include "base/locate.h"
#include "git/config.h"

#define GIT_FILE_BYTES_MAX (256 << 20)

/* In a gitdir, this and a sandbox's id name the folder that holds that sandbox's view of it. */
#define GIT_VIEW_PREFIX "bailey-"
#define GIT_VIEW "view"
/* In a view, beside the task's own `objects`: the host's, read-only. */
#define GIT_HOST_OBJECTS "objects.host"

struct git_repository {
    const char *gitdir;
    const char *common;    /* the main gitdir, if this one is a linked work tree's; else the same */
    const char *work_tree; /* or null */
};

typedef VEC(struct git_repository) git_repositories;

/* Reads a regular file that is reached through no symlink. `status` may be null. */
int git_file_read(struct arena *arena, int dir, const char *path, struct blob *out,
                  struct stat *status);

/* The settings in one file of a gitdir, as far as they can be read. */
git_settings git_settings_at(struct arena *arena, const char *gitdir, const char *name);

/* The bytes in an object's name. */
size_t git_hash_size(const git_settings *settings);

/* Whether git could take it for a gitdir, going by the names in it. */
bool git_has_shape(const char *folder);

/* Where a line that names a path leads from `folder`. The path is null if it is no such line. */
int git_follow(struct arena *arena, const char *folder, struct blob line, const char *prefix,
               struct location *out);

/* The same for the content of the file `name` there. */
int git_follow_file(struct arena *arena, const char *folder, const char *name, const char *prefix,
                    struct location *out);

/* Where the .git in `folder` leads, be it a folder, a symlink or a gitfile. */
int git_find_gitdir(struct arena *arena, const char *folder, struct location *out);

/* The nearest work tree at or above `folder`, or null. */
int git_find_work_tree(struct arena *arena, const char *folder, const char **out);

int git_describe(struct arena *arena, const char *gitdir, struct git_repository *out);

/* The folders of objects that the folder `objects` borrows from, and those that they do. */
int git_list_alternates(struct arena *arena, const char *objects, strings *out);

/* Adds `gitdir`, and then the gitdirs of its linked work trees and its submodules. */
int git_list_gitdirs(struct arena *arena, const char *gitdir, strings *out);

bool git_is_view_name(const char *name);

/* Whether `name` in `folder` holds the view of a sandbox that is running. */
bool git_is_live_view(int folder, const char *name);
