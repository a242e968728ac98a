/* Prometheus's text format, and the metrics that baileyd and bailey-node have in common. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

struct page {
    FILE *out;
    const char *name; /* of the metric that is being written */
};

void page_begin(struct page *page, const char *name, const char *type, const char *help);

/* `label` may be null. */
void page_sample(const struct page *page, const char *label, const char *value, uint64_t number);

/* It ends with bailey_enforcer_proved, to which the caller may add. */
void page_kernel(struct page *page, uint64_t slots_used, uint64_t slots, bool lsm, bool net);
void page_process(struct page *page);

/* Returns a socket that listens at ADDRESS:PORT, for a frontend. Errors name `option`. */
int page_listen(const char *option, const char *text);
