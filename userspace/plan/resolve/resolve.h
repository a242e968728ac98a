/*
 * Gives a policy's paths their meaning on this host. This stage, which is the files of this folder,
 * is the only one that reads the filesystem.
 */
#pragma once

#include <time.h>

#include "base/caller.h"
#include "base/locate.h"
#include "base/path.h"
#include "lookup.h"
#include "netrules/egress.h"
#include "policy/compile/path_rule.h"
#include "policy/policy.h"

#define SYSTEM_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

enum output {
    OUTPUT_AUDIT,
    OUTPUT_REPORT,
    OUTPUT_FOLDER,
    OUTPUT_COUNT,
};

/* What takes the place of the host's system, or of the sandbox's empty folders. */
struct image {
    const char *source; /* the path that the policy names, or null */
    const char *root;   /* the system: `layers` or a root folder. Null for the host's. */
    const char *layers; /* where the overlay of an image and a snapshot can be read, or null */
    bool writable;      /* the root is */
    bool restores;      /* the root is not, and /workspace and the home come from `layers` */
    bool on_disk;       /* what is written there goes to disk, and not to memory */
    const char *home;   /* a snapshot's, or null */
    const char *folder, *user; /* as the image gives them, or empty */
    strings variables;
    strings command; /* its entry point; a null follows the words */
};

/* What the plan does for git. */
struct resolved_git {
    bool in_use;          /* a repository is in a grant for writing, or around one */
    strings views;        /* the gitdirs that get a private view */
    strings reviewed;     /* those that a review covers instead */
    strings work_trees;   /* writable folders within the former */
    const char *unviewed; /* a gitdir that can have no view, or null */
    const char *unread;   /* why a file of settings could not be read, or null */
    const char *left_out; /* a sentence with the user's settings that do not apply, or null */
    strings warnings;     /* said at the start */
    strings hints;        /* said when a command fails as git does */
    /* What it added. The paths number the rules as if those were the policy's first. */
    VEC(struct rule) rules;
    path_rules paths;
};

/* What a run adds to its policy. Any member may be null. */
struct request {
    const char *command;
    const char *sandbox_id;
    const char *state_folder;
    const char *home; /* where the private home lies inside, or null for where the caller's does */
    const struct resolved_git *earlier_git; /* for an update, that of the plan in force */
    struct image image;
    bool wants_entry;                  /* the command is the image's entry point */
    bool other_users;                  /* its root has other users to switch to */
    const char *outputs[OUTPUT_COUNT]; /* what bailey itself writes, as typed */
    bool review;                       /* the task's writes are kept aside */
    const struct egress *egress;       /* plan_compile() sets it */
};

/* A reason why a rule is only partly enforced. */
struct gap {
    uint16_t rule;
    bool without_lsm; /* only where BPF-LSM is missing */
    const char *limit;
    const char *secret; /* the name of a secret that it exposes, or null */
};

/* What the gateway needs from the host, and what it gives the sandbox. Any text may be null. */
struct network_files {
    const char *host_store;             /* the CAs that the host trusts */
    const char *pem_store, *java_store; /* made-up files, which the gateway fills */
    strings placeholders;               /* one for each secret, in order */
    const char *home; /* the folder of a lasting one, which gets a login's files */
    const char *proxy, *no_proxy;
};

/* A file of a lasting home that comes from the policy, or from the user's file at `source`. */
struct home_file {
    const char *path; /* from the home */
    const char *content;
    const char *source; /* null too where the user has none */
};

/* sandbox/home.h describes its folder. Without `name`, the home is empty and in memory. */
struct lasting_home {
    const char *name, *folder, *files;
    VEC(struct home_file) supplied;
};

/* A sentence that may explain why a command failed. */
struct hint {
    const char *text;
    int exit_code;    /* the only status that it explains, or 0 for any */
    const char *file; /* or null. It is also said if that file still has this time of change. */
    struct timespec modified;
};

/* A program on the caller's PATH that cannot run inside, where another has its name. */
struct shadowed {
    const char *path, *other;
    const char *grant; /* what --exec needs */
};

struct resolved {
    path_rules paths; /* sorted */
    VEC(struct gap) gaps;
    strings writable; /* the host paths that are granted for writing */
    strings scratch;  /* the private folders */
    strings missing;  /* folders that a mount may need, and that do not exist */
    strings warnings; /* said at the start */
    VEC(struct hint) hints;
    VEC(struct shadowed) shadowed;
    bool shows_limits; /* the sandbox has a folder for its cgroups */
    struct resolved_git git;
    const char *program;      /* COMMAND as it is run inside; null if it is not on PATH */
    const char *real_program; /* where that leads on the host; null if it is not there */
    const char *cwd, *home;
    struct lasting_home lasting;
    struct image image;
    bool other_users;
    strings environment;
    struct network_files network;
    const char *outputs[OUTPUT_COUNT];
    bool output_is_descriptor[OUTPUT_COUNT]; /* it leads through /proc, and is as it was typed */
};

/* Adds the baseline's derived rules to `policy`. */
int resolve(struct policy *policy, const struct caller *caller, const struct request *request,
            struct resolved *out);

/* The absolute path that `text` leads to for a process in the sandbox. */
int resolve_target(struct arena *arena, const struct resolved *resolved,
                   const struct caller *caller, const char *text, const char **out);

/* Locates a path that bailey itself will use, refusing a symlink that a sandbox could have made. */
int resolve_own_path(struct arena *arena, const struct resolved *resolved,
                     const struct caller *caller, const char *text, struct location *out);

/* The rule that decides what the sandbox finds at `path`, or null. */
const struct path_rule *resolved_place(const struct resolved *resolved, const char *path);

/* Whether `path` lies in a grant for writing. */
bool resolved_is_writable(const struct resolved *resolved, const char *path);

/* Whether the sandbox finds the host's own file at `path`. */
bool resolved_shows(const struct resolved *resolved, const char *path);

/*
 * Whether a question about `path` means a file of the host that a private folder hides. The
 * sandbox's own ~/.ssh may be read, but that is not what someone who asks wants to know.
 */
bool resolved_hides(const struct resolved *resolved, const char *path, bool writing);

/*
 * For a host without BPF-LSM: adds to `points` whatever a restricting pattern matches now, and
 * with `sockets`, the host's unix sockets that are visible and not writable.
 */
int resolve_masks(struct arena *arena, const struct resolved *resolved,
                  const struct bly_table *table, bool sockets, path_rules *points);

/* The absolute path for text that may be relative or start with ~. Null when out of memory. */
const char *absolute_path(struct arena *arena, const struct caller *caller, const char *text);

/* Where the caller's unpacked images are kept. Null when out of memory. */
const char *image_cache_path(struct arena *arena, const struct caller *caller);

/* Where the caller's pending reviews are kept. Null when out of memory. */
const char *review_store_path(struct arena *arena, const struct caller *caller);

/* Where the caller's snapshots are kept. Null when out of memory. */
const char *snapshot_store_path(struct arena *arena, const struct caller *caller);

/* Where the caller's lasting homes are kept. Null when out of memory. */
const char *home_store_path(struct arena *arena, const struct caller *caller);

/* What the command sees as its user or group, where the caller's is `id`. */
static inline unsigned command_id(const struct policy *policy, unsigned id)
{
    return policy_is_root(policy) ? 0 : inside_id(id);
}

/* A preset's pattern in `hide` stands for the files that it matches at the start. */
static inline bool hides_present_files(const struct rule *rule)
{
    return rule->kind == RULE_HIDE && rule->origin.layer == LAYER_PRESET;
}

/* The system's own folders, which are never idmapped and hold no toolchain. */
bool is_system_path(const char *path);
