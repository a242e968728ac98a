/* The calls of E2B's code interpreter, as requests to ours. docs/interpreter.md has those. */
#include <string.h>

#include "base/event.h"
#include "daemon/http/calls.h"
#include "daemon/http/shapes.h"

#define FIRST_LINE_MAX (1 << 20)
#define COMPLAINT_MAX 500

struct code_request {
    struct visit *visit;
    struct evbuffer *first_line; /* null once the output goes straight to the client */
    json_t *answer;
    bool mid_line;
    char complaint[COMPLAINT_MAX]; /* the latest on its standard error */
};

static void request_release(struct code_request *request)
{
    buffer_release(&request->first_line);
    json_decref(request->answer);
}

static int pass_output(struct code_request *request, struct blob output)
{
    if (output.size)
        request->mid_line = output.data[output.size - 1] != '\n';
    return respond_write(request->visit, output);
}

static int check_refusal(const json_t *line)
{
    const char *type = json_member(line, "type") ?: "", *reason = json_member(line, "reason") ?: "";

    if (text_has_word("accepted answer", ' ', type))
        return 0;
    if (!text_is(type, "refused"))
        return fail(EIO, "the interpreter's answer is malformed");
    if (text_is(reason, "unsupported"))
        return NOT_IMPLEMENTED("%s", json_member(line, "message") ?: "");
    return fail(text_is(reason, "not-found")   ? ENOENT
                : text_is(reason, "invalid")   ? EINVAL
                : text_is(reason, "forbidden") ? EPERM
                                               : ENOTEMPTY,
                "%s", json_member(line, "message") ?: "");
}

static int take_output(struct code_request *request, struct blob output)
{
    size_t size;

    if (!request->first_line)
        return pass_output(request, output);
    if (request->answer || evbuffer_get_length(request->first_line) > FIRST_LINE_MAX)
        return output.size ? fail(EIO, "the interpreter's answer is too long") : 0;
    NEED(evbuffer_add(request->first_line, output.data, output.size) == 0);
    SCOPED_FREE char *line = evbuffer_readln(request->first_line, &size, EVBUFFER_EOL_LF);
    if (!line)
        return 0;
    TRY(check_refusal(request->answer = json_loadb(line, size, 0, NULL)));
    if (json_object_get(request->answer, "value"))
        return 0;
    SCOPED_BUFFER rest = TAKE(request->first_line);
    NEED(contents_of(rest).data);
    return respond_begin(request->visit, "application/x-ndjson")
               ?: pass_output(request, contents_of(rest));
}

static int take_result(struct code_request *request, const Bailey__V1__Result *result)
{
    if (!result->exit_code)
        return 0;
    if (text_is(result->outcome, "not-found"))
        return fail(ENOTEMPTY, "the code interpreter needs python3 and ipykernel in the sandbox");
    error_set(0, "the interpreter did not finish (%s) %s", result->outcome, request->complaint);
    if (request->first_line || request->mid_line || text_is(result->outcome, "signaled"))
        return -EPIPE;
    json_auto_t *error = json_pack("{ss ss so ss}", "type", "error", "name", "InterpreterError",
                                   "value", json_utf8(error_message()), "traceback", "");
    SCOPED_FREE char *line = error ? json_dumps(error, JSON_ENSURE_ASCII) : NULL;
    NEED(line);
    return pass_output(request, blob_of(line)) ?: pass_output(request, blob_of("\n"));
}

static int send_request(struct visit *visit, json_t *members)
{
    Bailey__V1__ExecInput input = BAILEY__V1__EXEC_INPUT__INIT;
    json_auto_t *own = members;
    const char *cwd = json_member(visit->body, "cwd");

    TRY(read_path(visit, cwd ?: "", &cwd));
    NEED(json_object_set_new(own, "cwd", json_string(cwd)) == 0);
    SCOPED_FREE char *text = json_dumps(own, JSON_COMPACT);
    NEED(text);
    TRY(agent_begin(visit, "Exec", json_pack("{s{sb}}", "command", "interpreter", true), false));
    input.stdin = (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
    TRY(client_send(&visit->api, &input.base));
    client_end_input(&visit->api);
    return 0;
}

/* Takes over `members`. A client that leaves cancels the call, which interrupts its code. */
static int ask(struct visit *visit, json_t *members)
{
    SCOPED(request_release)
    struct code_request request = {.visit = visit, .first_line = evbuffer_new()};
    Bailey__V1__ExecOutput *output;
    int more;

    TRY(send_request(visit, members));
    NEED(request.first_line);
    while ((more = agent_receive(visit, UINT64_MAX, &output)) > 0) {
        TRY(take_output(
            &request, (struct blob){(const char *)output->stdout.data ?: "", output->stdout.len}));
        if (output->stderr.len)
            snprintf(request.complaint, COMPLAINT_MAX, "%.*s", (int)output->stderr.len,
                     output->stderr.data);
        if (output->result)
            TRY(take_result(&request, output->result));
    }
    TRY(more);
    if (visit->responding)
        return respond_end(visit);
    if (!request.answer)
        return fail(EIO, "the interpreter gave no answer");
    return respond_json(visit, 200, "", json_incref(json_object_get(request.answer, "value")));
}

int serve_execute(struct visit *visit)
{
    const json_t *body = visit->body;

    TRY(refuse_others(body, "code context_id language env_vars"));
    return ask(visit, json_pack("{ss sb sO* sO* sO* sO*}", "op", "execute", "bare_strings", true,
                                "code", json_object_get(body, "code"), "context",
                                json_object_get(body, "context_id"), "language",
                                json_object_get(body, "language"), "env",
                                json_object_get(body, "env_vars")));
}

int serve_create_context(struct visit *visit)
{
    TRY(refuse_others(visit->body, "language cwd"));
    return ask(visit, json_pack("{ss sO*}", "op", "create", "language",
                                json_object_get(visit->body, "language")));
}

int serve_list_contexts(struct visit *visit)
{
    return ask(visit, json_pack("{ss}", "op", "list"));
}

int serve_restart_context(struct visit *visit)
{
    return ask(visit, json_pack("{ss ss}", "op", "restart", "context", visit->name));
}

int serve_remove_context(struct visit *visit)
{
    return ask(visit, json_pack("{ss ss}", "op", "remove", "context", visit->name));
}
