/* What the files of the sweep share. */
#pragma once

#include <sys/stat.h>

#include "base/name_index.h"
#include "git/guard/sweep.h"
#include "git/host_settings.h"

struct sweeper {
    struct arena *arena;
    struct git_job *job;
    struct git_notes *notes; /* null while it is noting what is there before the task */
    const struct host_settings *settings;
    struct name_index trusted, inspected;
    strings skipped; /* sorted; the paths that the task could not change */
    bool changed;
};

/*
 * Before the task, notes `mark` as trusted. Afterwards, returns 1 if it was not. `status` is that
 * of what it stands for.
 */
int sweeper_doubts(struct sweeper *sweeper, const char *mark, const struct stat *status);

/* It goes beside `near`, which may be `path` itself. */
int sweeper_set_aside(struct sweeper *sweeper, const char *path, const char *near, const char *why);

/* Whether the task could have changed what is at `path`. */
bool sweeper_reaches(const struct sweeper *sweeper, const char *path);

/* inspect.c: a mark that changes when the file does, or when the folder is replaced. */
const char *git_stamp(struct arena *arena, const char *path, const struct stat *status);
int sweep_gitdir(struct sweeper *sweeper, const char *gitdir);

/* host_settings.c: `starts` are the entries at or below which one may be. */
int sweep_host_settings(struct sweeper *sweeper, strings *starts);
