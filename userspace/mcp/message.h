/* What an MCP client sends: JSON-RPC, one message a line. And the bytes within messages. */
#pragma once

#include <jansson.h>

#include "base/arena.h"

#define MCP_LINE_MAX (16 << 20)

enum rpc_error {
    RPC_PARSE_ERROR = -32700,
    RPC_INVALID_REQUEST = -32600,
    RPC_NO_SUCH_METHOD = -32601,
    RPC_INVALID_PARAMETERS = -32602,
    RPC_UNSUPPORTED_REVISION = -32022,
};

struct mcp_reader {
    char *line;
    size_t size;
    bool overlong;
    /*
     * Borrows a message with a "method", and with an "id" unless it is a notification. For what is
     * not one, it has "id" and "error" instead, and is the answer to send.
     */
    int (*deliver)(void *context, json_t *message);
    void *context;
};

int mcp_read(struct mcp_reader *reader, const char *data, size_t size);
void mcp_reader_close(struct mcp_reader *reader);

/* Null when out of memory. `id` may be null. */
json_t *rpc_failure(json_t *id, enum rpc_error code, const char *text);

/* Any bytes as a string: as they are if they are text, and otherwise escaped line by line. */
json_t *json_from_bytes(struct blob bytes);
