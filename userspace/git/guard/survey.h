/* Finds every folder below some roots that git could take for a repository or a work tree. */
#pragma once

#include "base/arena.h"

struct opened_folder {
    const char *path;
    mode_t mode;
};

struct git_survey {
    struct arena *arena;
    const strings *skipped; /* sorted */
    /* 0, or the time after which a folder of ours that is closed may have been closed on us. */
    uint64_t forces_since;
    strings with_git;  /* folders that have a .git */
    strings with_head; /* folders that have a HEAD */
    VEC(struct opened_folder) opened;
};

int git_survey(struct git_survey *survey, const strings *roots);

/* Gives the folders that it had to open their modes back. */
void git_survey_close(struct git_survey *survey);
