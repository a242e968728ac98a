/*
 * Finds the settings that a program on the host reads from a project's folders, and may run. One
 * setting is a file, a symlink, or a folder with all that it holds. policy/host-settings.yaml has
 * the patterns.
 */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "base/name_index.h"

struct host_settings {
    strings patterns, passed_over;
    /* For each first byte of a name, a bit for each last byte with which it may start a pattern. */
    uint64_t ends[UCHAR_MAX + 1];
};

/* Once the lists are filled. */
void host_settings_index(struct host_settings *list);

/* Whether a setting may be at or below an entry of that name. */
bool host_settings_start_at(const struct host_settings *list, const char *name);

/* Whether `path` lies in one of the roots, and not in a folder that is passed over there. */
bool host_settings_reach(const struct host_settings *list, const strings *roots, const char *path);

/*
 * The length of the start of `path` that names a setting, or 0. It goes by names alone, and by
 * whether the last is a symlink's, which chooses what the names below it hold.
 */
size_t host_settings_match(const struct host_settings *list, const strings *roots, const char *path,
                           bool is_link);

/* Whether a grant is a setting, or a file in one. A project that lies in one is neither. */
bool host_settings_have_grant(const struct host_settings *list, const char *grant);

/* Whether a grant names the setting or a part of it, which is then meant to be written. */
bool host_setting_is_granted(const strings *grants, const char *setting);

struct setting_finder {
    struct arena *arena;
    const struct host_settings *list;
    const strings *roots;
    /* The mode is 0 where a symlink leads to nothing. It returns 1 to have symlinks followed. */
    int (*visit)(void *context, const char *path, const struct stat *status);
    void *context;
    struct name_index seen;
};

/*
 * Visits the settings that start at the entry `path`. What their symlinks lead through and to, in
 * the roots, is a setting too. Each is visited once.
 */
int host_settings_visit_at(struct setting_finder *finder, const char *path);

/* The same for a path that is known to be a setting. */
int host_setting_visit(struct setting_finder *finder, const char *path);

/* The same for every entry of the roots. */
int host_settings_visit_all(struct setting_finder *finder);

/* As lstat(), for a path of any length that no symlink is on the way to. */
bool host_setting_look(const char *path, struct stat *status);

/* Gets each part of a setting but its folders, unless one cannot be entered. */
typedef int setting_part_visitor(void *context, const char *path, const struct stat *status);
int host_setting_walk(const char *path, setting_part_visitor *visit, void *context);
