/*
 * Which policy a pod gets. The agent, its NRI plugin and its hook all ask the same document:
 *
 *   format      NODE_FORMAT
 *   exempt      [NAMESPACE]
 *   namespaces  {NAME or PREFIX*: {policy, choices, mode, privileged}}
 *   policies    {NAME: {lines, sections, secrets, trust}}; the lines are those of policy/flat.h
 */
#pragma once

#include <jansson.h>

#include "base/arena.h"

#define POLICY_ANNOTATION "bailey/policy"

/* The last good one. With none it is -ENOENT. */
int assignment_load(json_t **out);

bool assignment_exempts(const json_t *config, const char *namespace);

/* The namespace's entry, or null if it is not bound. */
const json_t *assignment_find(const json_t *config, const char *namespace);
bool assignment_audits(const json_t *entry);

/* `wanted` is the pod's annotation, or null. If that is refused, *name is the namespace's own. */
int assignment_choose(const json_t *entry, const char *wanted, const char **name);

/* Whether it is fit to name a folder, a label and a placeholder. */
bool pod_uid_is_sound(const char *uid);

/* A pod's spec can spell it too, from the downward API. Null when out of memory. */
const char *pod_placeholder(struct arena *arena, const char *secret, const char *uid);
