/* A sandbox, as the manager knows it from its supervisor's messages. */
#pragma once

#include "daemon/manager.h"
#include "sandbox/identity.h"

enum phase {
    PHASE_STARTING,
    PHASE_WARM,
    PHASE_ADOPTING, /* its supervisor has not yet named its owner */
    PHASE_CLAIMED,
    PHASE_LEAVING,
};

struct sandbox_entry {
    TAILQ_ENTRY(sandbox_entry) siblings;
    struct manager *manager;
    struct pool *pool; /* while it is starting or warm */
    enum phase phase;
    char id[SANDBOX_ID_SIZE];
    char policy[API_POLICY_NAME_SIZE];
    char state[16];
    bool owned; /* it has been claimed */
    uid_t owner;
    uid_t account;       /* in whose cgroups it was made */
    json_t *description; /* null until the claim is complete */
    json_t *recent;      /* its latest events */
    uint64_t since;      /* microseconds: when it was started, or asked for */
    uint64_t memory;     /* bytes, as last told */
    bool left_cleanly;

    int link, pidfd;
    loop_event *messages, *ended, *deadline;
};

/*
 * Callbacks for the parts of the manager that use entries, so that this file depends on none of
 * them.
 */
struct entry_observer {
    void (*ready)(struct pool *pool, bool poolable, uint64_t milliseconds);
    void (*failed)(struct pool *pool, int result, bool lasting);
    void (*unused)(struct pool *pool);
    void (*left)(struct pool *pool, enum phase phase);
    void (*event)(const struct sandbox_entry *entry, json_t *event);
    void (*adopted)(struct manager *manager); /* or it never will be */
    void (*ended)(const struct sandbox_entry *entry);
};

int entry_start(struct manager *manager, struct pool *pool, const json_t *template, uid_t account);

/* Adopts the supervisors that an earlier manager started. */
int entries_adopt(struct manager *manager);
bool entries_adopting(const struct manager *manager);

/* Reads what every supervisor of that caller has sent. None is freed. */
void entries_catch_up(struct manager *manager, const struct principal *principal);

/*
 * Finds the caller's one sandbox whose id has that prefix. Other callers' sandboxes are not found.
 */
int entry_find(struct manager *manager, const struct principal *principal, const char *prefix,
               struct sandbox_entry **out);
bool entry_is_visible(const struct sandbox_entry *entry, const struct principal *principal);

/* Fails for a sandbox whose sessions are of version 1. */
int entry_check_is_current(const struct sandbox_entry *entry);

/* Takes over `request`, and lends `channel` for the session. */
int entry_hand(struct sandbox_entry *entry, const struct principal *asker, json_t *request,
               int channel);
void entry_retire(struct sandbox_entry *entry);
