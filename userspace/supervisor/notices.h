/* Makes events of what the init notices. It is not trusted, so it only chooses among our words. */
#pragma once

#include "sandbox/sandbox.h"

/* Passes over a frame that is no notice. */
void notice_report(const struct sandbox *sandbox, const struct frame *frame);
