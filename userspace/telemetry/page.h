/* Prometheus's text format, and the metrics that baileyd and bailey-node have in common. */
#pragma once

#include <stdio.h>

#include "enforce/machine.h"

struct page {
    FILE *out;
    const char *name; /* of the metric that is being written */
};

void page_begin(struct page *page, const char *name, const char *type, const char *help);

/* `label` may be null. */
void page_sample(const struct page *page, const char *label, const char *value, uint64_t number);

/* It ends with bailey_enforcer_proved, to which the caller may add. */
void page_kernel(struct page *page, const struct machine *machine);
void page_process(struct page *page);
