/* Git's configuration files. They are read here, so that no protection depends on a git program. */
#pragma once

#include <stdio.h>

#include "base/arena.h"

#define GIT_CONFIG_BYTES_MAX (4 << 20)

struct git_setting {
    const char *key;        /* as `git config --list` spells it */
    const char *form;       /* the same, with * for the subsection */
    const char *section;    /* in lower case */
    const char *subsection; /* or null */
    const char *name;       /* as it was written */
    const char *value;      /* null where the name stands alone, which means true */
    const char *file;       /* where it was set, if the reader knows */
    size_t start, end;      /* its place in the text, with its line's end */
    size_t header, header_end;
};

typedef VEC(struct git_setting) git_settings;

/* It refuses what git refuses, and NULs. What came before a fault stays in `out`. */
int git_config_parse(struct arena *arena, struct blob text, git_settings *out);

/* Writes one setting, after a section's header unless `previous`, which may be null, shares it. */
void git_config_print(FILE *stream, const struct git_setting *setting,
                      const struct git_setting *previous);

bool git_same_section(const struct git_setting *one, const struct git_setting *other);

/* Whether the words of `list` have the setting's form, or its whole section. */
bool git_setting_in(const struct git_setting *setting, const char *list);

/* The last setting with that key, or null. */
const struct git_setting *git_setting_find(const git_settings *settings, const char *key);

/* False for a null setting. */
bool git_setting_is_on(const struct git_setting *setting);
