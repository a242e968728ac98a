/*
 * The revisions of the protocol. Up to 2025-11-25 a client names one in `initialize`. From
 * 2026-07-28 there is no such opening: each request names its own, and each result names the
 * server.
 */
#pragma once

#include <jansson.h>

/* Each returns null when out of memory. */

/* The results of `initialize` and `server/discover`. */
json_t *revision_initialize(const json_t *parameters);
json_t *revision_discover(void);

/* The failure to answer a request with, or null if its revision is served. */
json_t *revision_refusal(const json_t *request);

/* The answer to a request, in its revision. It takes over `result`. */
json_t *revision_answer(const json_t *request, json_t *result);
