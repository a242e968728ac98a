/* A port of the host's loopback that leads to a port inside. */
#pragma once

#include "base/arena.h"

#define PUBLISHED_MAX 64

struct publication {
    uint16_t host_port, port;
    const char *label;
};

typedef VEC(struct publication) publications;

/* Reads HOSTPORT:PORT, or one number for both. */
int publication_parse(const char *text, struct publication *out);
