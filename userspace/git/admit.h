/* What a task may bring to a gitdir of the host: each part by its name, and then by its content. */
#pragma once

#include "git/repository.h"

enum git_part {
    PART_UNKNOWN,
    PART_TRANSIENT, /* a lock, or what git makes again; it is neither carried nor missed */
    PART_OBJECT,    /* named by its content */
    PART_TEXT,      /* git shows it, or takes only names of objects from it */
    PART_LIST,      /* the same, with lines that stand by themselves */
    PART_REFLOG,
    PART_REF,
    PART_PACKED_REFS,
    PART_REFTABLE,
    /* Those from here on could make git run a program, or write where it should not. */
    PART_CONFIG,
    PART_INDEX,
    PART_SHARED_INDEX,
    PART_TODO,
    PART_STRATEGY,
    PART_PICK_OPTIONS,
    PART_APPLY_OPTIONS,
    PART_REVISION,
    PART_RERERE_PATHS,
    PART_COMMONDIR,
    PART_BACK_LINK,
};

/* `name` is a file's path within its own gitdir. */
enum git_part git_part_of(const char *name);

static inline bool git_part_is_inert(enum git_part part)
{
    return part != PART_UNKNOWN && part < PART_CONFIG;
}

/* The folders of a gitdir whose files are carried one by one, and those that have other ways. */
#define GIT_CARRIED_FOLDERS "refs logs info reftable rebase-merge rebase-apply sequencer rr-cache"
#define GIT_STORE_FOLDERS "objects " GIT_HOST_OBJECTS " lfs modules worktrees"

/* One gitdir, as the checks need to know it. */
struct git_context {
    struct arena *arena;
    const char *gitdir;
    const strings *roots; /* where the task may write */
    size_t hash_size;
    bool pending; /* the task's other files are not on the host yet */
    /*
     * Git reads again each file that is as new as the index. Where the index will get a newer time,
     * this is the second of its present one.
     */
    uint32_t racy_from;
    uint32_t owner;   /* who root's files belong to inside, or 0 if root is not mapped */
    strings denied;   /* names in the work tree that the task cannot read */
    strings fixed;    /* those, and the names that it cannot change */
    strings excluded; /* the denied names of all work trees that share the gitdir's info/ */
    strings dropped;  /* filled: what was left out of a file, each with the reason */
    strings remarks;  /* filled: what else the user should know */
};

/* One file before the task, as the host has it now, and as the task left it. Null is no file. */
struct git_versions {
    struct blob base, host, task;
};

static inline bool blob_is(struct blob one, struct blob other)
{
    return one.data && other.data
               ? one.size == other.size && __builtin_memcmp(one.data, other.data, one.size) == 0
               : one.data == other.data;
}

/*
 * Gives what the host should now have. It is -EINVAL if the task's version is refused whole, and
 * -EEXIST if it is a ref that both have moved.
 */
int git_admit(struct git_context *context, const char *name, struct git_versions versions,
              struct blob *out);

/* settings.c: the same for a config. */
int git_admit_settings(struct git_context *context, const char *name, struct git_versions versions,
                       struct blob *out);

/* Whether `folder` may be this gitdir's work tree. */
bool git_may_be_work_tree(const struct git_context *context, const struct location *folder);

bool git_ref_name_is_valid(const char *name);
