/*
 * Objects and LFS objects. A task borrows the host's and writes its own beside them, so it can
 * neither change nor prune those. Git does not check an object against its name when it reads one,
 * so each is checked here on its way to the host.
 */
#pragma once

#include "base/name_index.h"
#include "git/guard/notes.h"
#include "git/job.h"

/* The objects that the host has for one repository. */
struct git_objects {
    struct arena *arena;
    const struct git_job *job;
    struct git_notes *notes;
    const char *gitdir;
    size_t hash_size;
    int drafts;
    strings folders;            /* its own, and its alternates */
    VEC(struct blob) pack_maps; /* the packs' indexes, mapped */
};

/* `folders` and `pack_maps` are filled. */
int git_objects_open(struct git_objects *objects);
void git_objects_close(struct git_objects *objects);
bool git_objects_have(const struct git_objects *objects, const char *hex);

/* Brings over those of the gitdir `view`. `packs` has the paths of those that were dealt with. */
int git_objects_land(struct git_objects *objects, const char *view, struct name_index *packs);

/* Gives the gitdir `view` a symlink for each of the host's LFS objects, or else a copy. */
int git_lfs_lend(const char *host, const char *view);
int git_lfs_land(struct git_objects *objects, const char *view);

/*
 * A local clone of a view borrows from a folder that only the sandbox had. This gives `gitdir` the
 * objects themselves, and the rest of `alternates`. It returns 1 if there was such a line.
 */
int git_objects_dissociate(struct arena *arena, const struct git_job *job, const char *gitdir,
                           struct blob alternates);

/* What the files above share. */
int git_object_open(int folder, const char *name);
int git_copy_data(int from, int to);
int git_draft_open(int drafts, const char *name, mode_t mode);
