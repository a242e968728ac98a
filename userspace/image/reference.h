/* The name of an image in a registry. */
#pragma once

#include "base/arena.h"

struct reference {
    const char *repository; /* with its registry, as docker.io/library/python */
    const char *digest;     /* as sha256:HEX, or null */
    const char *whole;      /* the repository with the digest, or else with its tag */
};

/* It reads names as docker does, so python means docker.io/library/python:latest. */
int reference_parse(struct arena *arena, const char *text, struct reference *out);

bool is_digest(const char *text);
