/* What a run used, gathered from its events. */
#pragma once

#include "base/arena.h"
#include "base/event.h"

/* The label of the rules that `policy learn` adds only to get events. */
#define OBSERVED_RULE "learn"

enum use_kind {
    USE_READ,
    USE_CHANGE, /* of what is at the path */
    USE_ENTRY,  /* the name was made, removed or moved, so its folder changed */
    USE_MOVE,   /* a name moved between two places below this folder */
    USE_RUN,
    USE_LOOKUP,
    USE_CONNECT, /* which no rule allowed */
    USE_REACHED, /* which one did */
    USE_REQUEST,
    USE_SECRET,
    USE_METADATA, /* a destination that is, or that led to, cloud metadata */
    USE_BARRED,   /* refused for a reason that no grant lifts */
};

struct use {
    enum use_kind kind;
    const char *target; /* escaped, as in an audit file */
};

struct observations {
    struct arena *arena;
    bool live; /* the run is bailey's own, under OBSERVED_RULE */
    VEC(struct use) uses;
    json_t *index;
    bool system_refused; /* a program of the system's was reported, so all that ran were */
    bool saw_files;      /* some event came from BPF-LSM */
    bool incomplete;     /* events were lost */
    uint64_t events;
    /* A move is two events, for the old name and then the new. */
    const char *moved;
    pid_t mover;
};

/* The event's text must be escaped. */
int observations_take(struct observations *observations, const struct audit_event *event);
bool observations_has(const struct observations *observations, enum use_kind kind,
                      const char *target);
void observations_close(struct observations *observations);

/* Whether exec.system covers it. */
bool is_system_program_path(const char *path);
