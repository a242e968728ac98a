/* Questions to the container runtime. None reaches a shim, which may be waiting for our hook. */
#pragma once

#include <jansson.h>

#include "base/arena.h"

/* [{id, uid, namespace, name, ready, wanted}], where the last is the policy that it asks for. */
int cri_list_pods(const char *socket, json_t **out);

/* {POD_ID: [CONTAINER_ID]} */
int cri_list_running(const char *socket, json_t **out);

/* {id, pid, config}, as the hook would send them. */
int cri_describe(const char *socket, const char *id, json_t **out);

/* The value of the policy's annotation as JSON, escaped; or null if `key` is another's. */
json_t *annotation_read(struct blob key, struct blob value);

#define BLOB_OF(bytes) ((struct blob){(const char *)(bytes).data, (bytes).len})
