/* The files that a user's own settings make git run, or read more settings from. */
#pragma once

#include "git/repository.h"

enum git_program_kind {
    GIT_SETTINGS_FILE,
    GIT_HOOKS_FOLDER,
    GIT_HOOK, /* an entry of such a folder */
    GIT_SCRIPT,
};

struct git_program {
    enum git_program_kind kind;
    const char *path; /* absolute; it need not exist */
    bool relative;    /* it is named from the repository, so each work tree has its own */
};

struct git_programs {
    struct arena *arena;
    const char *home;
    VEC(struct git_program) found;
    git_settings user;   /* the settings outside any repository, under every condition */
    const char *trouble; /* why a file of settings could not be read, or null */
};

/* The folder that holds git/config and git/ignore. Null when out of memory. */
const char *git_user_folder(struct arena *arena, const char *home);

/* The files of settings that apply in every repository, first to last. */
int git_user_files(struct arena *arena, const char *home, strings *out);

/* The absolute path for a setting's value. Null when out of memory. */
const char *git_path(struct arena *arena, const char *home, const char *folder, const char *value);

/* Reads one file of settings. One that is missing has none. */
int git_settings_load(struct arena *arena, const char *path, git_settings *out);

bool git_setting_includes(const struct git_setting *setting);

/* Fills `user` from those files, and adds what they name by a full path. */
int git_programs_of_user(struct git_programs *programs, const strings *files);

/* Adds those of one repository, after the above. Its gitdir's own config is not among them. */
int git_programs_of(struct git_programs *programs, const struct git_repository *repository);
