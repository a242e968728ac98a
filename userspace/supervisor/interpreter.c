#include "supervisor/interpreter.h"

#include "base/json.h"
#include "ipc/protocol.h"
#include "supervisor/detached.h"

EMBED(server_source, "userspace/interpreter/server.py")
EMBED(relay_source, "userspace/interpreter/relay.py")

/* In a variable the source stays out of lists and logs. No file of the task's is imported. */
#define VARIABLE "BAILEY_INTERPRETER"
#define LOADER                                                                                     \
    "import os, sys; sys.path = [*filter(None, sys.path)]; exec(os.environ.pop('" VARIABLE "'))"

bool interpreter_runs(const struct supervisor *supervisor)
{
    LIST_EACH (process, &supervisor->processes)
        if (process->id == supervisor->interpreter)
            return !process->ended;
    return false;
}

static json_t *command_of(const char *flags, struct blob source, const char *role)
{
    return json_pack("{s[ssss] s[s+]}", "argv", "python3", flags, LOADER, role, "env", VARIABLE "=",
                     source.data);
}

static int start_server(struct supervisor *supervisor)
{
    json_auto_t *command =
        command_of("-c", server_source(), supervisor->interpreter ? "serve-again" : "serve");
    struct detached *server;

    NEED(command);
    TRY(detached_start(supervisor, command, &server));
    supervisor->interpreter = server->process->id;
    return 0;
}

static int ask(struct supervisor *supervisor, const char *role, const json_t *request,
               const int streams[3], struct process **out)
{
    if (json_object_size(request) > 1U + !!json_object_get(request, "timeout_ms"))
        return fail(EINVAL, "a request to the interpreter can have a timeout, and nothing else");
    json_auto_t *command = command_of("-ISc", relay_source(), role);
    NEED(command && json_object_update_missing(command, (json_t *)request) == 0);
    if (!interpreter_runs(supervisor))
        TRY(start_server(supervisor));
    return process_start_requested(supervisor, command, streams, out);
}

int interpreter_or_process_start(struct supervisor *supervisor, const json_t *request,
                                 const int streams[3], struct process **out)
{
    return json_flag(request, "interpreter")
               ? ask(supervisor, "request", request, streams, out)
               : process_start_requested(supervisor, request, streams, out);
}

int interpreter_manage(struct supervisor *supervisor, const json_t *request, const int streams[3],
                       struct process **out)
{
    return json_flag(request, "interpreter") ? ask(supervisor, "manage", request, streams, out)
                                             : fail(EPERM, TOKEN_NOT_ENOUGH);
}
