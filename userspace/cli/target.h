/*
 * The sandboxes that a verb can reach: the agent's, and those under a `bailey run` or `bailey mcp`
 * of the caller's. A verb speaks the API to either. For the second kind it starts a frontend of its
 * own, whose link leads straight to that sandbox's supervisor.
 */
#pragma once

#include "api/client.h"
#include "base/caller.h"
#include "ipc/message.h"

/* A sandbox that has no agent. */
struct own_sandbox {
    int link;
    json_t *description;
};
typedef VEC(struct own_sandbox) targets;

/*
 * Connects to the sandboxes whose ids start with `prefix`. With an empty prefix, one that does not
 * answer is skipped.
 */
int targets_find(struct arena *arena, const struct caller *caller, const char *prefix,
                 targets *out);

/* The same for all, again and again: one that is slow to answer is passed over in silence. */
int targets_glance(struct arena *arena, const struct caller *caller, targets *out);
void targets_close(targets *list);

/* Whatever the result of these, close the client afterwards. */
int target_open(const struct own_sandbox *target, const struct caller *caller,
                struct client *client);

/*
 * Connects to the one sandbox whose id has that prefix. It returns 1 if that sandbox has no agent.
 */
int target_reach(const char *prefix, const struct caller *caller, struct client *client);

/* Leaves the client closed where there is no agent. */
int target_reach_agent(struct client *client);
