/* Makes events of what the init notices. It is not trusted, so it only chooses among our words. */
#pragma once

#include "sandbox/sandbox.h"

/* Passes over a frame that is no notice. */
void notice_report(struct sandbox *sandbox, const struct frame *frame);

/* Where a mount refused to read or run a file without an event, this makes one from the table. */
void report_denied(const struct sandbox *sandbox, enum event_kind kind, const char *path,
                   uint16_t rule);
