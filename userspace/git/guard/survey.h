/*
 * Finds every folder below some roots that git could take for a repository or a work tree, and
 * every entry that could be a setting which the host runs.
 */
#pragma once

#include <sys/types.h>

#include "git/host_settings.h"

struct opened_folder {
    const char *path;
    mode_t mode;
};

struct git_survey {
    struct arena *arena;
    const strings *skipped; /* sorted */
    const struct host_settings *settings;
    const strings *roots; /* all of them, for what is passed over in each */
    /*
     * When the task began; or 0 before it has, and then no folder that is closed is opened.
     */
    uint64_t started;
    strings with_git;     /* folders that have a .git */
    strings with_head;    /* folders that have a HEAD */
    strings with_setting; /* entries that may start one; after the task, at least the new */
    VEC(struct opened_folder) opened;
};

int git_survey(struct git_survey *survey, const strings *roots);

/* Gives the folders that it had to open their modes back. */
void git_survey_close(struct git_survey *survey);
