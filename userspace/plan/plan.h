/* How a policy is held on one host: the mounts to make, and each rule's enforcer and status. */
#pragma once

#include "netrules/egress.h"
#include "plan/host.h"
#include "plan/resolve/resolve.h"
#include "plan/substrate_traits.h"

enum mount_kind {
    MOUNT_HOST,    /* a file or folder of the host */
    MOUNT_MASK,    /* an empty file or folder, which nobody may open unless it is `readable` */
    MOUNT_SCRATCH, /* a tmpfs */
    MOUNT_SUBDIR,  /* a folder in a tmpfs, with other rights */
    MOUNT_LAYERS,  /* a file or folder of the overlay of an image or a snapshot, or all of it */
    MOUNT_FOLDER,  /* a folder that is made in that overlay if it lacks it, and is no mount */
    MOUNT_SHELL,
    MOUNT_PROC,
    MOUNT_DEVPTS,
    MOUNT_CGROUP,   /* the sandbox's own cgroup, read-only; `content` has the controllers on v1 */
    MOUNT_SHADOWED, /* SHADOWED_FOLDER: the kernel may write access times there, and no command may
                       write */
    MOUNT_FILE,
    MOUNT_LINK,
};

struct mount {
    enum mount_kind kind;
    const char *path;
    const char *source; /* of MOUNT_HOST, where that is not `path`; of a MOUNT_SCRATCH that lasts */
    const char *content; /* of MOUNT_FILE, or the target of MOUNT_LINK */
    bool late;           /* in place of `content` it has a store, which is still being written */
    enum store store;
    uint64_t size; /* of MOUNT_SCRATCH, and of a MOUNT_FILE that is not text */
    mode_t type;
    uint16_t rule;
    bool in_host;   /* it lies in one of the host's folders, where no mount point may be made */
    bool in_home;   /* it lies in a lasting home, where a task may have left anything at its path */
    bool in_layers; /* it lies in the overlay, where its mount point or file is made beforehand */
    bool in_view;   /* it is a private view of a gitdir, or lies in one */
    bool readable;
    bool may_copy; /* a file of the baseline, which needs no mount if it is small */
    bool idmap;
    bool write, load, exec;
};

typedef VEC(struct mount) mounts;

enum status {
    STATUS_ENFORCED,
    STATUS_PARTIAL,
    STATUS_UNSUPPORTED,
};

/* How far one rule, limit or promise of the baseline is held. */
struct rule_status {
    struct origin origin;
    uint16_t rule;
    const char *key, *text;
    const char *enforcer;
    enum status status;
    const char *limit;      /* what is not held, or the remedy; null when enforced */
    const char *implied_by; /* for a rule of the baseline, what the user wrote that needs it */
    bool guards; /* it is a restriction that keeps the sandbox from git's or bailey's own files */
};

typedef VEC(struct rule_status) rule_statuses;

/* A limit on a rule that is found only when its mount is made. */
struct mount_finding {
    const char *label, *text; /* of the rule, whose number an update may change */
    const char *limit;
};
typedef VEC(struct mount_finding) mount_report;

struct limits {
    uint64_t memory, cpus, pids, disk, timeout; /* in the units of their settings */
};

/* Of a substrate with a guest. */
struct machine_size {
    uint64_t memory; /* bytes */
    unsigned cpus;
    bool emulated;
};

/* For a run whose writes are kept aside. */
struct plan_review {
    bool wanted;
    VEC(size_t) mounts; /* the outermost writable ones, each of which gets a layer */
};

/* What takes a grant's writes, in a review's folder of layers, and overlayfs's own folder beside
 * it. */
struct layer_names {
    char upper[24], work[32];
};

struct layer_names layer_names(size_t index);

/* Nothing changes a plan once plan_for_host() has returned. */
struct plan {
    struct arena *arena;
    struct policy *policy;
    const struct caller *caller;
    const struct host *host;
    const struct substrate_traits *traits;
    struct resolved resolved;
    struct bly_table table;
    struct egress egress;
    mounts mounts;
    strings git_views; /* the gitdirs that have one mounted */
    strings denied;    /* the host's paths that a rule denies, as far as git needs to know */
    strings fixed;     /* those, and the ones that a rule keeps from changing */
    struct plan_review review;
    bool memory_files_run;
    struct limits limits;
    struct limits host_limits; /* the same, but for a guest those around its machine */
    struct machine_size machine;
    rule_statuses statuses;
    strings unobserved; /* the kinds of denial that leave no event */
};

/* Resolves and compiles the policy: all that a question about it needs. */
int plan_compile(struct policy *policy, const struct caller *caller, const struct request *request,
                 struct plan *out);

/* Chooses the enforcers. */
int plan_for_host(struct plan *plan, const struct host *host);

/* Adds to a report a limit on the rule that has that number. */
int plan_report(const struct plan *plan, uint16_t rule, const char *limit, mount_report *report);

/* Gives the plan's statuses with those limits, and then does as plan_accept(). */
int plan_accept_report(const struct plan *plan, const mount_report *report, rule_statuses *out);

/* Says how a network rule is held. It is for one that is added later. */
int plan_assess_rule(struct plan *plan, const struct rule *rule);

/* Fails if a rule that the user asked for is unsupported, or is partial under `strict`. */
int plan_accept(const struct plan *plan);

/* The innermost mount that holds `path`. */
const struct mount *plan_mount_over(const struct plan *plan, const char *path);

/* Whether that very path is a tmpfs of the sandbox's own. */
bool plan_has_private(const struct plan *plan, const char *path);

/* Whether a rule denies that path of the host, which need not be granted. */
bool plan_denies(const struct plan *plan, const char *path);

/* Whether the substrate's runtime supplies that path itself, so that no mount of ours is there. */
bool plan_is_runtimes_own(const struct plan *plan, const char *path);

static inline bool plan_uses_landlock(const struct plan *plan)
{
    return !plan->host->bpf_lsm && plan->host->landlock;
}

/* Whether BPF-LSM judges the command's files and programs, on the host or in a guest. */
static inline bool plan_has_lsm(const struct plan *plan)
{
    return plan->host->bpf_lsm || plan->traits->has_guest;
}

static inline bool rule_status_is_written(const struct rule_status *assessed)
{
    return assessed->origin.layer > LAYER_BASELINE;
}

/*
 * What the user wrote that asks for it, or null for what every sandbox gets. A rule that was asked
 * for is warned of when partial, and refused under `strict`.
 */
static inline const char *rule_status_asked_by(const struct rule_status *assessed)
{
    return rule_status_is_written(assessed) ? assessed->origin.label : assessed->implied_by;
}

const char *status_name(enum status status);

/* The parts of plan_for_host(). */
int plan_mounts(struct plan *plan);
int plan_cgroup_mounts(struct plan *plan);
void plan_machine_size(struct plan *plan);
int plan_rule_statuses(struct plan *plan);
int plan_review(struct plan *plan);
