/* `bailey mcp`: one sandbox for one client, supervised by the server itself. */
#pragma once

#include "base/caller.h"
#include "base/event.h"
#include "sandbox/sandbox.h"

struct mcp_settings {
    const struct policy *policy; /* without its baseline */
    const json_t *settings;      /* its ports and labels, as for supervisor_claim() */
    const char *input;           /* what is copied into each sandbox, or null */
    struct sandbox_spec spec;    /* but for its policy */
    struct event_sink events;
    void (*on_open)(void *context, const struct sandbox *sandbox); /* with the spec's context */
};

/* Serves standard input until it ends, and returns an exit status. */
int mcp_serve(const struct mcp_settings *settings);
