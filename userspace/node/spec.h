/* What containerd's config.json says of a container's place in a pod. */
#pragma once

#include <jansson.h>

#include "base/arena.h"

#define SPEC_NAMESPACE "io.kubernetes.cri.sandbox-namespace"
#define SPEC_POD_ID "io.kubernetes.cri.sandbox-id"
#define SPEC_CONTAINER_NAME "io.kubernetes.cri.container-name"

/* Reads numbers as reals, since limits may overflow jansson's integers. Null sets the error. */
json_t *spec_load(struct blob text);

/*
 * For a spec that is written back. Each number is held as a string of its own text, so it comes
 * back exactly, whatever its size. The caller frees the text; null when out of memory.
 */
json_t *spec_load_exact(struct blob text);
char *spec_dump_exact(const json_t *spec);

/* The container's cgroup, from the top of the hierarchy, under either cgroup driver. */
int spec_cgroup(struct arena *arena, const json_t *config, const char **out);

/* Null where the config has none. */
const char *spec_annotation(const json_t *config, const char *key);
