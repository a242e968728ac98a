/* What containerd's config.json says of a container's place in a pod. */
#pragma once

#include <jansson.h>

#include "base/arena.h"

#define SPEC_NAMESPACE "io.kubernetes.cri.sandbox-namespace"
#define SPEC_POD_ID "io.kubernetes.cri.sandbox-id"
#define SPEC_CONTAINER_NAME "io.kubernetes.cri.container-name"

/* Limits and sizes may be past what jansson's integers hold. Null, with the error set, if not JSON.
 */
json_t *spec_load(struct blob text);

/* Each gives null where the config has none. */
const char *spec_annotation(const json_t *config, const char *key);
const char *spec_variable(const json_t *config, const char *name);
const char *spec_network_path(const json_t *config);
const char *spec_mount_source(const json_t *config, const char *destination);
