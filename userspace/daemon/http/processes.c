/* E2B's Process service. Each process is a detached command, and is named by its pid inside. */
#include <signal.h>
#include <string.h>

#include "base/base64.h"
#include "base/clock.h"
#include "daemon/http/calls.h"
#include "daemon/http/shapes.h"
#include "daemon/http/stream.h"

#define KEEPALIVE "{\"event\":{\"keepalive\":{}}}"

static json_t *terminal_of(const json_t *pty)
{
    const json_t *size = json_object_get(pty, "size");

    return json_pack("{sI sI}", "rows", (json_int_t)json_count(size, "rows"), "columns",
                     (json_int_t)json_count(size, "cols"));
}

static int send_event(struct visit *visit, const char *kind, json_t *content)
{
    return respond_event(visit, json_pack("{s{so}}", "event", kind, content));
}

static int send_output(struct visit *visit, const char *stream, ProtobufCBinaryData data)
{
    SCOPED_ARENA arena = {0};

    if (data.len == 0)
        return 0;
    const char *text = base64_encode(&arena, (struct blob){(const char *)data.data, data.len});
    return send_event(visit, "data", json_pack("{so}", stream, json_string_nocheck(text)));
}

static const char *status_of(struct arena *arena, const Bailey__V1__Result *result)
{
    if (!result->signal)
        return arena_printf(arena, "exit status %d", result->exit_code);
    if (result->signal == SIGKILL || result->signal == SIGTERM)
        return result->signal == SIGKILL ? "signal: killed" : "signal: terminated";
    return arena_printf(arena, "signal: %s", sigabbrev_np(result->signal) ?: "unknown");
}

/* The SDKs show `error` when a command fails, so it names what the policy denied. */
static int send_end(struct visit *visit, const Bailey__V1__Result *result)
{
    const Bailey__V1__Event *denial = result->n_denials ? *result->denials : NULL;
    const char *status = status_of(visit->arena, result), *error = status;

    if (text_is(result->outcome, "timeout"))
        return fail(ETIMEDOUT, "the command was ended at its timeout, or at the policy's");
    if (status && text_is(result->outcome, "out-of-memory"))
        error = arena_printf(visit->arena, "%s; the sandbox ran out of memory", status);
    else if (status && denial)
        error = arena_printf(visit->arena, "%s; bailey denied %s %s (%s)", status,
                             denial->operation, denial->target, denial->rule);
    NEED(error);
    json_auto_t *end =
        json_pack("{si sb ss ss*}", "exitCode", result->signal ? -1 : result->exit_code, "exited",
                  !result->signal, "status", status, "error", result->exit_code ? error : NULL);
    /* A sandbox that ends kills its commands. That is not the command's own result. */
    if (result->signal == SIGKILL)
        TRY(agent_describe(visit));
    return send_event(visit, "end", json_incref(end)) ?: respond_last_event(visit, 0);
}

static int follow(struct visit *visit, const json_t *process, bool is_joining, uint64_t deadline)
{
    Bailey__V1__ExecOutput *output;
    int more;

    TRY(agent_begin(visit, "Attach",
                    json_pack("{sO sb}", "process", json_object_get(process, "process"), "new_only",
                              is_joining),
                    false));
    /* The client may act as soon as it has the pid, and must then miss no output. */
    if (is_joining)
        TRY(agent_receive(visit, UINT64_MAX, &output));
    TRY(send_event(visit, "start",
                   json_pack("{sI}", "pid", (json_int_t)json_count(process, "pid"))));
    while ((more = stream_receive(visit, KEEPALIVE, deadline, &output)) > 0) {
        TRY(send_output(visit, json_flag(process, "terminal") ? "pty" : "stdout", output->stdout));
        TRY(send_output(visit, "stderr", output->stderr));
        if (output->dropped)
            return fail(ENODATA,
                        "%zu bytes of output were dropped, since they were not read in time",
                        (size_t)output->dropped);
        if (output->result)
            return send_end(visit, output->result);
    }
    return more ?: fail(EPROTO, "the agent gave no result");
}

static int read_command(struct visit *visit, json_t **out)
{
    json_t *config, *program, *arguments, *variables, *folder, *pty;
    const char *cwd;

    TRY(refuse_others(visit->body, "process pty stdin"));
    TRY(read_member(visit->body, "process", JSON_OBJECT, &config));
    TRY(read_member(visit->body, "pty", JSON_OBJECT, &pty));
    TRY(read_member(config, "cmd", JSON_STRING, &program));
    TRY(read_member(config, "args", JSON_ARRAY, &arguments));
    TRY(read_member(config, "cwd", JSON_STRING, &folder));
    if (!json_string_length(program))
        return fail(EINVAL, "the process needs a cmd");
    JSON_EACH (argument, arguments)
        if (!json_is_string(argument))
            return fail(EINVAL, "each of args must be a string");
    TRY(read_path(visit, json_string_value(folder) ?: "", &cwd));
    TRY(read_variables(config, "envs", &variables));
    NEED(*out = json_pack("{s[O] so ss sI sb so*}", "argv", program, "env", variables, "cwd", cwd,
                          "timeout_ms", (json_int_t)stream_timeout(visit), "keep_children", true,
                          "terminal", pty ? terminal_of(pty) : NULL));
    NEED(!arguments || json_array_extend(json_object_get(*out, "argv"), arguments) == 0);
    return 0;
}

int serve_start(struct visit *visit)
{
    json_auto_t *command = NULL;
    json_auto_t *process = NULL;

    TRY(read_command(visit, &command));
    TRY(agent_ask(visit, "Start",
                  json_pack("{sO sb sb}", "command", command, "await_reader", true, "close_stdin",
                            json_is_false(json_object_get(visit->body, "stdin"))),
                  &process));
    if (!json_count(process, "pid"))
        return fail(EINVAL, "cannot start %s: %s",
                    json_member(json_object_get(visit->body, "process"), "cmd"),
                    json_member(json_object_get(process, "result"), "outcome") ?: "");
    return follow(visit, process, false, 0);
}

/* The running ones that a client may have started. */
static int list_running(struct visit *visit, json_t **out)
{
    json_auto_t *running = json_array();
    json_auto_t *answer = NULL;

    TRY(agent_ask(visit, "ListProcesses", json_object(), &answer));
    JSON_EACH (process, json_object_get(answer, "processes"))
        if (json_flag(process, "detached") && !json_flag(process, "interpreter") &&
            json_count(process, "pid") && !json_object_get(process, "result"))
            NEED(json_array_append(running, process) == 0);
    NEED(*out = json_incref(running));
    return 0;
}

static int find(struct visit *visit, const json_t *request, json_t **out)
{
    const json_t *selector = json_object_get(request, "process");
    json_auto_t *running = NULL;

    TRY(refuse_others(selector, "pid") ?: list_running(visit, &running));
    JSON_EACH (process, running)
        if (json_count(process, "pid") == json_count(selector, "pid"))
            return *out = json_incref(process), 0;
    return fail(ENOENT, "no command with the pid %zu is running",
                (size_t)json_count(selector, "pid"));
}

int serve_attach(struct visit *visit)
{
    uint64_t timeout = stream_timeout(visit);
    json_auto_t *process = NULL;

    TRY(find(visit, visit->body, &process));
    return follow(visit, process, true, timeout ? clock_milliseconds() + timeout : 0);
}

int serve_processes(struct visit *visit)
{
    json_auto_t *running = NULL;
    json_auto_t *list = json_array();

    TRY(list_running(visit, &running));
    JSON_EACH (process, running) {
        json_t *arguments = json_object_get(process, "argv");

        NEED(json_array_append_new(
                 list, json_pack("{sO s{sO sO}}", "pid", json_object_get(process, "pid"), "config",
                                 "cmd", json_array_get(arguments, 0), "args", arguments)) == 0);
        json_array_remove(arguments, 0);
    }
    return respond_json(visit, 200, "", json_pack("{sO}", "processes", list));
}

/* Attaches to a command for its input alone. It takes over `members`. */
static int tell_begin(struct visit *visit, const json_t *process, json_t *members)
{
    json_object_update_new(members,
                           json_pack("{sO sb sb}", "process", json_object_get(process, "process"),
                                     "recent_only", true, "new_only", true));
    return agent_begin(visit, "Attach", members, false);
}

/* Returns once the command has been given all that was sent, or has ended. */
static int tell_end(struct visit *visit)
{
    ProtobufCMessage *output;
    int more;

    client_end_input(&visit->api);
    while ((more = agent_receive(visit, UINT64_MAX, &output)) > 0)
        continue;
    return more;
}

static int respond_told(struct visit *visit)
{
    return tell_end(visit) ?: respond_json(visit, 200, "", json_object());
}

int serve_resize(struct visit *visit)
{
    json_auto_t *process = NULL;
    json_t *pty;

    TRY(read_member(visit->body, "pty", JSON_OBJECT, &pty) ?: find(visit, visit->body, &process));
    if (pty && !json_flag(process, "terminal"))
        return fail(EINVAL, "that process has no terminal");
    return tell_begin(visit, process, json_pack("{so*}", "resize", pty ? terminal_of(pty) : NULL))
               ?: respond_told(visit);
}

static int begin_input(struct visit *visit, const json_t *request)
{
    json_auto_t *process = NULL;

    TRY(find(visit, request, &process));
    if (!json_flag(process, "takes_input"))
        return fail(ENOTEMPTY, "that process's input is closed; start it with stdin: true");
    return tell_begin(visit, process, json_object());
}

/* A request without input is a keepalive, which still shows whether the key has been revoked. */
static int send_input(struct visit *visit, const json_t *request)
{
    const json_t *input = json_object_get(request, "input");
    const char *text = json_member(input, "stdin") ?: json_member(input, "pty");
    Bailey__V1__ExecInput message = BAILEY__V1__EXEC_INPUT__INIT;
    SCOPED_ARENA arena = {0};
    struct blob data;

    TRY(base64_decode(&arena, text ?: "", &data) ?: client_exchange(&visit->api, false));
    if (visit->api.closed)
        return tell_end(visit) ?: data.size ? fail(ENOENT, "the command has ended") : 0;
    message.stdin = (ProtobufCBinaryData){data.size, (uint8_t *)data.data};
    return data.size ? agent_send(visit, &message.base) : 0;
}

int serve_input(struct visit *visit)
{
    return begin_input(visit, visit->body) ?: send_input(visit, visit->body) ?: respond_told(visit);
}

int serve_input_stream(struct visit *visit)
{
    SCOPED_BUFFER unread = evbuffer_new();
    int more;

    NEED(unread);
    TRY(visit_read_envelope(visit, unread));
    if (!json_object_get(visit->body, "start"))
        return fail(EINVAL, "the first message must be start");
    TRY(begin_input(visit, json_object_get(visit->body, "start")));
    while ((more = visit_read_envelope(visit, unread)) > 0) {
        TRY(refuse_others(visit->body, "data keepalive"));
        TRY(send_input(visit, json_object_get(visit->body, "data")));
    }
    TRY(more ?: tell_end(visit));
    return respond_event(visit, json_object()) ?: respond_last_event(visit, 0);
}

int serve_close_stdin(struct visit *visit)
{
    json_auto_t *process = NULL;

    TRY(find(visit, visit->body, &process));
    if (json_flag(process, "terminal"))
        return fail(EINVAL, "a terminal's input cannot be closed; send Ctrl-D");
    return tell_begin(visit, process, json_pack("{sb}", "close_stdin", true))
               ?: respond_told(visit);
}

int serve_signal(struct visit *visit)
{
    const char *name = json_member(visit->body, "signal") ?: "";
    uint64_t number = text_is(name, "SIGNAL_SIGKILL")   ? SIGKILL
                      : text_is(name, "SIGNAL_SIGTERM") ? SIGTERM
                                                        : json_count(visit->body, "signal");
    json_auto_t *process = NULL;

    if (number != SIGKILL && number != SIGTERM)
        return fail(EINVAL, "the signal is SIGNAL_SIGTERM or SIGNAL_SIGKILL");
    TRY(find(visit, visit->body, &process));
    TRY(agent_ask(
        visit, "Kill",
        json_pack("{sO si}", "process", json_object_get(process, "process"), "signal", (int)number),
        NULL));
    return respond_json(visit, 200, "", json_object());
}
