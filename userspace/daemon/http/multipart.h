/* A multipart/form-data body, piece by piece, so that a file of any size needs no more memory. */
#pragma once

#include "daemon/http/duplex.h"

#define MULTIPART_BOUNDARY_MAX 70

struct multipart {
    /* `filename` is empty where the part has none. */
    int (*on_part)(void *context, const char *name, const char *filename);
    int (*on_data)(void *context, struct blob data);
    void *context;

    char delimiter[sizeof("\r\n--") + MULTIPART_BOUNDARY_MAX];
    enum {
        MULTIPART_PREAMBLE,
        MULTIPART_HEAD,
        MULTIPART_DATA,
        MULTIPART_END
    } state;
    struct evbuffer *unread;
};

/* The first three members are set. Close it in any case. */
int multipart_open(struct multipart *form, const char *content_type);
void multipart_close(struct multipart *form);

int multipart_feed(struct multipart *form, struct blob piece);

/* Fails if the last boundary has not come. */
int multipart_end(const struct multipart *form);
