/* A sandbox, as the warden knows it from its supervisor's messages. */
#pragma once

#include "daemon/manager.h"
#include "sandbox/identity.h"

enum phase {
    PHASE_STARTING,
    PHASE_WARM,
    PHASE_ADOPTING, /* it has yet to say whose it is */
    PHASE_CLAIMED,
    PHASE_LEAVING,
};

struct member {
    TAILQ_ENTRY(member) siblings;
    struct agent *agent;
    struct pool *pool; /* while it is starting or warm */
    enum phase phase;
    char id[SANDBOX_ID_SIZE];
    char policy[POLICY_NAME_SIZE];
    char state[16];
    bool owned; /* it has been claimed */
    uid_t owner;
    uid_t account;       /* in whose cgroups it was made */
    json_t *description; /* null until the claim is complete */
    json_t *recent;      /* its latest events */
    uint64_t since;      /* microseconds: when it was started, or asked for */
    bool left_cleanly;

    int link, pidfd;
    waker *messages, *ended, *deadline;
};

int member_start(struct agent *agent, struct pool *pool, const json_t *template, uid_t account);

/* Takes on the supervisors of an earlier warden. */
int members_adopt(struct agent *agent);
bool members_adopting(const struct agent *agent);

/* Reads what every supervisor of that caller has sent. None is freed. */
void members_catch_up(struct agent *agent, uid_t uid);

/* The caller's one sandbox whose id starts so. Another's is not found. */
int member_find(struct agent *agent, uid_t uid, const char *prefix, struct member **out);
bool member_is_visible(const struct member *member, uid_t uid);

/* Takes over `request`, and lends `channel` for the session. */
int member_hand(struct member *member, json_t *request, int channel);
void member_retire(struct member *member);
