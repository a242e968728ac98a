#include "mcp/message.h"

#include "base/text.h"
#include "ipc/message.h"

json_t *rpc_failure(json_t *id, enum rpc_error code, const char *text)
{
    return json_pack("{ss sO? s{si so}}", "jsonrpc", "2.0", "id", id, "error", "code", code,
                     "message", json_from_bytes((struct blob){text, strlen(text)}));
}

static int refuse(const struct mcp_reader *reader, json_t *id, enum rpc_error code,
                  const char *text)
{
    json_auto_t *answer = rpc_failure(id, code, text);

    NEED(answer);
    return reader->deliver(reader->context, answer);
}

static int take_line(const struct mcp_reader *reader)
{
    json_error_t error;

    if (reader->overlong)
        return refuse(reader, NULL, RPC_INVALID_REQUEST, "a message may be 16 MiB at most");
    if (reader->size == 0 || (reader->size == 1 && *reader->line == '\r'))
        return 0;
    json_auto_t *message = json_loadb(reader->line, reader->size, JSON_ALLOW_NUL, &error);
    if (!message)
        return refuse(reader, NULL, RPC_PARSE_ERROR, error.text);
    json_t *id = json_object_get(message, "id"), *parameters = json_object_get(message, "params");
    bool good_id = json_is_string(id) || json_is_number(id);

    /* We ask nothing, so an answer is to nothing. */
    if (json_object_get(message, "result") || json_object_get(message, "error"))
        return 0;
    if (!text_is(json_member(message, "jsonrpc") ?: "", "2.0") || !json_member(message, "method") ||
        (id && !good_id) || (parameters && !json_is_object(parameters)))
        return refuse(reader, good_id ? id : NULL, RPC_INVALID_REQUEST,
                      "it is not one JSON-RPC 2.0 request with named parameters");
    return reader->deliver(reader->context, message);
}

int mcp_read(struct mcp_reader *reader, const char *data, size_t size)
{
    while (size > 0) {
        const char *newline = memchr(data, '\n', size);
        size_t length = newline ? (size_t)(newline - data) : size;

        reader->overlong |= reader->size + length > MCP_LINE_MAX;
        if (!reader->overlong) {
            char *longer = realloc(reader->line, reader->size + length + 1);

            NEED(longer);
            memcpy(longer + reader->size, data, length);
            reader->line = longer;
            reader->size += length;
        }
        if (!newline)
            return 0;
        int result = take_line(reader);
        mcp_reader_close(reader);
        TRY(result);
        data += length + 1;
        size -= length + 1;
    }
    return 0;
}

void mcp_reader_close(struct mcp_reader *reader)
{
    free(TAKE(reader->line));
    reader->size = 0;
    reader->overlong = false;
}

json_t *json_from_bytes(struct blob bytes)
{
    json_t *plain =
        memchr(bytes.data, '\0', bytes.size) ? NULL : json_stringn(bytes.data, bytes.size);
    SCOPED_FREE char *text = NULL;
    size_t size;
    FILE *out = plain ? NULL : open_memstream(&text, &size);

    if (!out)
        return plain;
    for (size_t at = 0, end; at < bytes.size; at = end + 1) {
        for (end = at; end < bytes.size && bytes.data[end] && bytes.data[end] != '\n';)
            end++;
        SCOPED_FREE char *line = strndup(bytes.data + at, end - at);
        json_auto_t *sound = line ? json_string(line) : NULL;
        SCOPED_FREE char *escaped = line && !sound ? text_escape(line) : NULL;

        fputs(sound ? line : escaped ?: "", out);
        if (end < bytes.size)
            fputs(bytes.data[end] ? "\n" : "\\x00", out);
    }
    return fclose(out) == 0 ? json_stringn(text, size) : NULL;
}
