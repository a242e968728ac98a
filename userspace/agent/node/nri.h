/*
 * The NRI plugin. It adds the hook to the containers of bound pods, with their placeholders and
 * their CA. The runtime drops a plugin that takes two seconds and goes on without it, so this is a
 * process of its own, which waits for nothing and decides nothing.
 */
#pragma once

#include <jansson.h>

#include "agent/node/ttrpc.h"

struct nri {
    struct ttrpc wire;
    const char *own_namespace; /* for the hook */
    int pods;                  /* the open NODE_PODS */
    json_t *config;            /* see assignment.h; it may be null */
    bool synchronized;
};

/* Answers all that has arrived. */
int nri_serve(struct nri *nri);

/* Until the runtime or the agent, which is on standard input, has gone. */
int nri_run(int socket, const char *own_namespace);
