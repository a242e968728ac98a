/* Finds every folder below some roots that git could take for a repository or a work tree. */
#pragma once

#include <sys/types.h>

#include "base/arena.h"

struct opened_folder {
    const char *path;
    mode_t mode;
};

struct git_survey {
    struct arena *arena;
    const strings *skipped; /* sorted */
    /*
     * When the task began; or 0 before it has, and then most folders that hold no folder are passed
     * over, and none that is closed is opened.
     */
    uint64_t started;
    strings with_git;  /* folders that have a .git */
    strings with_head; /* folders that have a HEAD */
    VEC(struct opened_folder) opened;
};

int git_survey(struct git_survey *survey, const strings *roots);

/* Gives the folders that it had to open their modes back. */
void git_survey_close(struct git_survey *survey);
