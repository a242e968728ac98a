/*
 * Which runtime handlers a bound pod may have. The hook cannot be relied on to refuse the others:
 * Kata's Rust runtime calls no createRuntime hook for a container, and ignores a hook that fails.
 */
#pragma once

#include <jansson.h>

/*
 * {HANDLER: the cause of its refusal, or null}, where "" is the default handler. `containerd` is
 * from cri_configuration(), and `trusted` has the operator's further handlers, with commas between.
 * Null when out of memory.
 */
json_t *handlers_judge(const json_t *containerd, const char *trusted);

/* Fails, with the cause, for a handler that is refused. `judged` may be null. */
int handler_check(const json_t *judged, const char *handler);
