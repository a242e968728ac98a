/*
 * Edits containerd's config.toml line by line, so that all else in it stays as it was written, and
 * the edit can be undone from the text alone.
 */
#pragma once

#include "base/arena.h"

#define BASE_SPEC_PREFIX "/etc/containerd/bailey-spec-"

/*
 * Points each runtime's base_runtime_spec at BASE_SPEC_PREFIX N.json. `earlier` gets, for each N,
 * the spec that the runtime had, or "". `text` must not have been edited.
 */
int containerd_config_add(struct arena *arena, const char *text, const char **out,
                          strings *earlier);

/* The text as it was before. Null when out of memory. */
const char *containerd_config_restore(struct arena *arena, const char *text);
