/* Events as bytes in a pipe. It is cheaper than JSON, which matters at a request's rate. */
#pragma once

#include "base/event.h"

#define EVENT_TEXT_MAX 1023 /* a longer text is cut */
#define EVENT_BYTES_MAX 8192

/* `lost` counts the events that were dropped before this one. Returns the size. */
size_t event_encode(const struct audit_event *event, uint32_t lost, char out[EVENT_BYTES_MAX]);

/*
 * Returns the size of the record at `data`, 0 if it is not all there yet, or a failure. The event
 * points into `data`. The writer handles hostile bytes, so nothing in it is trusted.
 */
int event_decode(const char *data, size_t size, struct audit_event *event, uint32_t *lost);
