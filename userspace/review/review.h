/*
 * A task's changes, kept aside until the user lands them. docs/review.md describes the store.
 *
 *     review_begin -> the task runs on overlays -> review_collect -> review_judge -> review_apply
 *                     ^------------------ review_continue ------------------'
 *
 * Every function here acts with the file access of its caller, which must be the real user's.
 */
#pragma once

#include <sys/stat.h>
#include <time.h>

#include "base/clock.h"
#include "base/fd.h"
#include "plan/plan.h"

/* The entries of a review's folder. */
#define REVIEW_TASK "task"
#define REVIEW_ORIGIN "origin" /* a symlink to where the task was started; it may be missing */
#define REVIEW_SNAPSHOT "snapshot"
#define REVIEW_BASES "bases" /* it may be missing */
#define REVIEW_LAYERS "layers"
#define REVIEW_CHANGES "changes"
#define REVIEW_FILES "files"
#define REVIEW_APPLYING "applying" /* some changes may have landed */
#define REVIEW_IN_PART "in-part"   /* and only from an apply of some paths */
#define REVIEW_LANDED "landed"     /* all have, but perhaps not the modes of folders */

/* A deny or readonly rule of the task's policy. */
struct restriction {
    bool denies;
    const char *label;
    const char *path;    /* empty where the pattern applies in every grant */
    const char *pattern; /* or empty */
};

/* An entry of a reviewed folder as it was when the task started. */
struct seen {
    const char *path;
    uint64_t mode, inode, size, changed; /* `changed` is in nanoseconds */
    bool covered, kept;                  /* for review_collect() */
};

/* What is at a path. */
struct version {
    uint64_t mode; /* type and permissions; 0 if nothing is there */
    uint64_t size;
    const char *content; /* a file's digest or a symlink's target; empty if none or unknown */
};

/* What a change at that path starts from, whatever the snapshot says. */
struct base {
    const char *path;
    struct version version;
};

struct change {
    const char *path;
    struct version before, after;
    /* From review_judge(). */
    struct change *renamed; /* the other end of a rename */
    const char *withheld;   /* why it is never landed */
    bool is_setting;        /* one that the host runs */
    bool is_plain; /* it is withheld for a reason that does not keep its content from being shown */
    bool deferred; /* from review_select(): it stays pending */
    /* From review_inspect(). */
    const char *conflict;
    bool done;
};

struct review {
    struct arena *arena;
    const char *id, *path;
    int fd;
    uint64_t started; /* nanoseconds since the epoch */
    const char *program;
    int exit_code; /* -1 if bailey was killed */
    strings roots; /* the granted files and folders, in the order of their layers */
    VEC(struct restriction) restrictions;
    bool protects;           /* the settings that the host runs are withheld */
    strings grants;          /* if so, all that was granted for writing */
    strings linked_settings; /* what the symlinks of such settings lead through and to */
    bool in_part;            /* from review_select() */
    VEC(struct base) bases;
    VEC(struct seen) snapshot;  /* in the order of path_compare() */
    VEC(struct change) changes; /* likewise */
};

#define REVIEW_NONE(memory) ((struct review){.arena = (memory), .fd = -1, .exit_code = -1})

/* begin.c: makes the review and its layers, notes what the folders hold, and keeps it locked. */
int review_begin(struct review *review, const struct plan *plan, const char *id,
                 const char *program, const char **layers_path);

/* The same for a pending review that is locked and read. The layers start with its changes. */
int review_continue(struct review *review, const struct plan *plan, const char *program,
                    const char **layers_path);

/* collect.c: turns the layers into changes. It can be interrupted, and run again. */
int review_collect(struct review *review);

/* judge.c: finds the renames, and what must be withheld. */
int review_judge(struct review *review);
int review_compile_restrictions(const struct review *review, struct bly_table *out);
struct change *review_find(const struct review *review, const char *path);

/* Null unless the folder that holds it changes too. */
struct change *review_find_parent(const struct review *review, const struct change *change);

/* Whether a user would call it a change. A rename counts once, under its new name. */
bool change_is_shown(const struct change *change);
size_t review_count(const struct review *review);

/* Of a folder, only what it holds counts. */
bool change_alters_setting(const struct change *change);

/* select.c: defers all changes but those at or below `paths`, and those that they need. */
int review_select(struct review *review, const strings *paths);

/* inspect.c: compares each change with the host, and returns how many conflict. */
int review_inspect(struct review *review);
int review_inspect_one(const struct review *review, struct change *change, int folder);

/* The folder that holds a change's path, reached through no symlink. */
int change_open_folder(const struct change *change);

/*
 * apply.c: for a review with no conflict. It can be interrupted, and run again. It returns how many
 * changes are still pending, and with none the review is gone.
 */
int review_apply(struct review *review);

/* Removes the temporary file that an apply may have left when it was killed. */
void review_tidy(const struct review *review);
