/*
 * A sandbox's private view of one gitdir, with those of its submodules and linked work trees. Its
 * folder lies in the host's gitdir, where the view itself hides it from the task, and holds:
 *
 *     view/               what the task finds in place of the gitdir
 *     files-*, index-*    see base.h
 *     job                 the sandbox's job, once a task may have used the view
 *
 * The folder is locked while its sandbox runs.
 */
#pragma once

#include "base/name_index.h"
#include "git/guard/files.h"
#include "git/guard/notes.h"
#include "git/job.h"

#define GIT_VIEW_JOB "job"

/* What the last look at one gitdir found. */
struct git_mark {
    uint64_t host, task; /* signatures, or 0 */
    bool settled;        /* the task had no change that was still to be brought over or named */
};

struct git_view {
    struct git_job *job;
    struct git_notes *notes;
    const char *host, *path; /* of the gitdir, and of its view */
    int folder;
    struct name_index gitdirs, packs;
    VEC(struct git_mark) marks; /* in the order of `gitdirs` */
    strings set_aside;          /* what was moved out of it, and has to be swept */
};

/* Opens and locks the view that has that id. With `alone`, -EBUSY means that it is in use. */
int git_view_open(struct git_view *view, const char *id, bool alone);

/* fill.c: the first makes all that a mount may need, and the second the rest. */
int git_view_create(struct git_view *view);
int git_view_arm(struct git_view *view);

/* Brings each side's changes to the other, as far as git's locks allow now. */
int git_view_sync(struct git_view *view);

/* Once the task has ended: brings all its work to the host, and removes the view. */
int git_view_finish(struct git_view *view, const char *id);

/* What the files of the view share. */
int git_view_context(const struct git_view *view, struct arena *arena, const char *gitdir,
                     struct git_context *out);
int git_view_mark(struct git_view *view, const char *gitdir, struct git_mark **out);

/* sync.c: one gitdir of the view, by its path there. -EAGAIN means that something has to wait. */
int git_gitdir_sync(struct git_view *view, const char *path, bool last);
