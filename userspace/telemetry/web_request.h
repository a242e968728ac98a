/* The request of a scraper or a health check. */
#pragma once

#include <llhttp.h>

#include "base/error.h"

#define WEB_REQUEST_MAX 8192

struct scrape_request {
    llhttp_t parser;
    char path[128]; /* cut short if need be, and without the query */
    size_t size;
    bool whole;
};

/* It must not move afterwards. */
void web_request_init(struct scrape_request *request);

/* Returns 1 once the head of a request is whole, and reads no further. */
int web_request_feed(struct scrape_request *request, const char *data, size_t size);
