/* `bailey mcp`: one sandbox for one client, supervised by the server itself. */
#pragma once

#include "cli/journal.h"
#include "cli/options.h"
#include "ipc/packet.h"
#include "mcp/message.h"
#include "supervisor/job.h"

/* A sandbox, and all that ends with it. */
struct mcp_box {
    struct arena arena;
    struct policy policy;
    struct request request;
    struct machine machine;
    struct plan plan;
    struct journal journal;
    struct console console;
    struct event_sink sink;
    struct sandbox sandbox;
    struct job job;
};

struct mcp {
    struct options *options;
    const struct caller *caller;
    struct mcp_box *box; /* null after a fault */
    json_t *lines;       /* its policy, with the updates that it has had */
    int poll, signals;
    struct mcp_reader reader;
    json_t *queue;   /* requests that wait their turn */
    json_t *current; /* the id of the one being served; null once it is cancelled */
    bool input_ended, input_is_file, stopping;
    int status;
};

/* Serves what is ready of the client, the signals and the console. */
void mcp_attend(struct mcp *mcp);

json_t *mcp_list_tools(void);

/* An unknown tool is -ENOSYS. Any other failure is the tool's, for the model to read. */
int mcp_call_tool(struct mcp *mcp, const char *name, const json_t *arguments, json_t **out);
