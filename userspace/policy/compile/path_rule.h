/* A rule on a path once the filesystem has been consulted: what the compiler takes. */
#pragma once

#include <sys/types.h>

#include "base/arena.h"
#include "tables.h"

#define EFFECT(effect) (1U << (effect))
#define EFFECTS_READ EFFECT(BLY_READ)
#define EFFECTS_WRITE (EFFECTS_READ | EFFECT(BLY_WRITE))
#define EFFECTS_LOAD (EFFECTS_READ | EFFECT(BLY_MAP))
#define EFFECTS_EXEC (EFFECTS_LOAD | EFFECT(BLY_EXEC))
#define EFFECTS_RESTRICT                                                                           \
    (EFFECT(BLY_READONLY) | EFFECT(BLY_DENY) | EFFECT(BLY_READONLY_GRANTED) |                      \
     EFFECT(BLY_DENY_GRANTED))

/* What the sandbox finds at a path because of the rule. A binder of another release reads these. */
enum place {
    PLACE_NONE,    /* nothing new: the rule only gives or takes rights */
    PLACE_IMAGE,   /* a root folder's */
    PLACE_SYSTEM,  /* the host's, from the baseline or a toolchain */
    PLACE_GRANT,   /* the host's, because the policy asks for it */
    PLACE_SCRATCH, /* an empty private folder */
    PLACE_SHELL,   /* a read-only folder that holds only the way to a grant */
    PLACE_SHADOWED,
    PLACE_PROC,
    PLACE_DEVPTS,
    PLACE_FILE,   /* a made-up file */
    PLACE_LINK,   /* a symlink */
    PLACE_LAYERS, /* that of the overlay of an image or a snapshot; a folder is made if need be */
};

/* The CA stores that a gateway makes for its sandbox. */
enum store {
    STORE_PEM,
    STORE_JAVA,
    STORE_CHROMIUM,
    STORE_COUNT,
};

struct path_rule {
    const char *path;    /* absolute, with no symlink before its last name */
    const char *pattern; /* what must follow `path`, with wildcards; or null */
    const char *content; /* of PLACE_FILE, or the target of PLACE_LINK */
    const char *source;  /* what is mounted there in a git view; or null */
    uint64_t size;       /* of PLACE_SCRATCH */
    mode_t type;         /* S_IFMT bits of what is there, or 0 if nothing is */
    enum place place;
    enum store store; /* with `late` */
    uint16_t rule;
    uint8_t effects;
    bool late;   /* a PLACE_FILE that the gateway fills with a store */
    bool loader; /* the dynamic loader, which the kernel runs on behalf of programs */
    bool view;   /* `source` is a private view of the gitdir at `path` */
    bool hidden; /* a mask must cover it though no rule denies reading it */
    bool pinned; /* a folder of the layers that must stay where it is */
    bool covers; /* a PLACE_SHELL that takes the place of a folder of the host's */
};

typedef VEC(struct path_rule) path_rules;

static inline bool place_is_host(enum place place)
{
    return place == PLACE_SYSTEM || place == PLACE_GRANT;
}

/* Whether a pattern that starts with ** applies in that place. */
static inline bool path_rule_is_granted(const struct path_rule *rule)
{
    return rule->place == PLACE_SCRATCH || rule->place == PLACE_GRANT ||
           (rule->place == PLACE_LAYERS && rule->effects & EFFECT(BLY_WRITE));
}

/* Folders come before what they hold; on one path, rules that place something come first. */
void path_rules_sort(path_rules *rules);
