/* The tool that runs Python in the code interpreter, and gives a model what it can use of that. */
#include <string.h>
#include <sys/param.h>

#include "base/buffer.h"
#include "base/json.h"
#include "base/text.h"
#include "mcp/message.h"
#include "mcp/tools.h"

#define TEXT_MAX 65536
#define RESULTS_MAX 32

struct cell {
    struct evbuffer *lines;
    json_t *answer, *results, *images;
    size_t left_out; /* bytes of text, and whole results */
};

static void cell_close(struct cell *cell)
{
    buffer_free(cell->lines);
    json_decref(cell->answer);
    json_decref(cell->results);
    json_decref(cell->images);
}

/* As much of `text` as fits behind `before`. */
static json_t *joined(struct cell *cell, const char *before, const char *text)
{
    size_t size = MIN(strlen(text), TEXT_MAX - MIN(strlen(before), TEXT_MAX));
    json_auto_t *kept = json_from_bytes((struct blob){text, size});

    cell->left_out += strlen(text) - size;
    return kept ? json_sprintf("%s%s", before, json_string_value(kept)) : NULL;
}

static int take_result(struct cell *cell, const json_t *line)
{
    const char *kind = json_member(line, "png") ? "png" : "jpeg";
    const char *text = json_member(line, "markdown") ?: json_member(line, "text");

    if (json_array_size(cell->results) == RESULTS_MAX) {
        cell->left_out += json_dumpb(line, NULL, 0, JSON_COMPACT);
        return 0;
    }
    NEED(json_array_append_new(cell->results, joined(cell, "", text ?: "")) == 0);
    if (json_member(line, kind))
        NEED(json_array_append_new(cell->images,
                                   json_pack("{ss ss+ ss}", "type", "image", "mimeType", "image/",
                                             kind, "data", json_member(line, kind))) == 0);
    return 0;
}

static int take_line(struct cell *cell, const json_t *line)
{
    const char *type = json_member(line, "type") ?: "";

    if (text_is(type, "refused"))
        return fail(EINVAL, "%s", json_member(line, "message") ?: "");
    if (text_has_word("stdout stderr", ' ', type))
        NEED(json_object_set_new(cell->answer, type,
                                 joined(cell, json_member(cell->answer, type),
                                        json_member(line, "text") ?: "")) == 0);
    if (text_is(type, "error"))
        NEED(json_object_set_new(
                 cell->answer, "error",
                 json_pack("{so so so}", "name", joined(cell, "", json_member(line, "name") ?: ""),
                           "value", joined(cell, "", json_member(line, "value") ?: ""), "traceback",
                           joined(cell, "", json_member(line, "traceback") ?: ""))) == 0);
    return text_is(type, "result") ? take_result(cell, line) : 0;
}

static int take_lines(struct cell *cell)
{
    if (evbuffer_get_length(cell->lines) >= TOOL_WHOLE_MAX)
        return fail(EMSGSIZE, "the cell ran, but its output is more than %d MiB",
                    TOOL_WHOLE_MAX >> 20);
    for (char *text; (text = evbuffer_readln(cell->lines, NULL, EVBUFFER_EOL_LF));) {
        json_auto_t *line = json_loads(text, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);

        cell->left_out += line ? 0 : strlen(text);
        free(text);
        TRY(take_line(cell, line));
    }
    if (cell->left_out)
        NEED(json_object_set_new(cell->answer, "bytes_left_out",
                                 json_integer((json_int_t)cell->left_out)) == 0);
    return 0;
}

int tool_run_cell(struct tool_call *call)
{
    SCOPED(cell_close)
    struct cell cell = {.lines = evbuffer_new(), .results = json_array(), .images = json_array()};
    json_auto_t *request =
        json_pack("{ss sO}", "op", "execute", "code", json_object_get(call->arguments, "code"));
    SCOPED_FREE char *text = request ? json_dumps(request, JSON_COMPACT) : NULL;
    json_auto_t *input = json_string(text);

    NEED(input && cell.lines && cell.results && cell.images);
    TRY(tool_run_to_end(call, NULL, input, cell.lines, &cell.answer));
    TRY(take_lines(&cell));
    NEED(json_object_set(cell.answer, "results", cell.results) == 0);
    TRY(tool_answer(call, cell.answer,
                    json_count(cell.answer, "exit_code") || json_object_get(cell.answer, "error")));
    NEED(json_array_extend(json_object_get(call->result, "content"), cell.images) == 0);
    return 0;
}
