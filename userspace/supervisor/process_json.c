/*
 * Processes as the API has them: a Command on the way in, and a Result or a Process on the way out.
 */
#include <sys/param.h>

#include "base/json.h"
#include "supervisor/detached.h"
#include "supervisor/process.h"

#define VARIABLES_MAX 1000

static int read_arguments(struct arena *arena, const struct image *image, const json_t *list,
                          strings *out)
{
    for (const char **word = image->command.at; !json_array_size(list) && *word; word++)
        TRY(VEC_PUSH(arena, out, *word));
    JSON_EACH (item, list) {
        if (!json_is_string(item))
            return fail(EINVAL, "the command's arguments must be strings");
        TRY(VEC_PUSH(arena, out, json_string_value(item)));
    }
    if (out->count == 0 || !*out->at[0])
        return fail(EINVAL, "there is no command to run");
    return VEC_PUSH(arena, out, NULL);
}

int process_read_variables(struct arena *arena, const json_t *list, strings *out)
{
    if (json_array_size(list) > VARIABLES_MAX)
        return fail(E2BIG, "a command may set at most %d variables", VARIABLES_MAX);
    JSON_EACH (item, list) {
        const char *entry = json_string_value(item) ?: "", *equals = strchr(entry, '=');

        if (!equals || equals == entry)
            return fail(EINVAL, "a variable must be written as NAME=VALUE");
        TRY(VEC_PUSH(arena, out, entry));
    }
    return 0;
}

static struct winsize size_of(const json_t *terminal)
{
    return (struct winsize){.ws_row = MIN(json_count(terminal, "rows"), UINT16_MAX) ?: 24,
                            .ws_col = MIN(json_count(terminal, "columns"), UINT16_MAX) ?: 80};
}

void process_resize(const struct process *process, const json_t *terminal)
{
    if (process->has_terminal && !process->ended)
        sandbox_resize(&process->supervisor->sandbox, process->id, size_of(terminal));
}

int process_start_requested(struct supervisor *supervisor, const json_t *request,
                            const int streams[3], struct process **out)
{
    const struct plan *plan = supervisor->sandbox.plan;
    strings arguments = {0}, environment = {0};
    const json_t *terminal = json_object_get(request, "terminal");
    const char *cwd = json_member(request, "cwd");
    struct command command = {.environment = &environment,
                              .keys = streams[0],
                              .screen = streams[1],
                              .size = size_of(terminal)};
    SCOPED_ARENA arena = {0};

    TRY(read_arguments(&arena, &plan->resolved.image, json_object_get(request, "argv"),
                       &arguments));
    if (!cwd && !json_array_size(json_object_get(request, "argv")))
        NEED(cwd = path_join(&arena, "/", plan->resolved.image.folder));
    NEED(command.folder = cwd ? path_join(&arena, plan->resolved.cwd, cwd) : plan->resolved.cwd);
    if (terminal)
        TRY(VEC_PUSH(&arena, &environment, "TERM=xterm-256color"));
    VEC_EACH (entry, &plan->resolved.environment)
        TRY(VEC_PUSH(&arena, &environment, *entry));
    TRY(process_read_variables(&arena, supervisor->environment, &environment));
    TRY(process_read_variables(&arena, json_object_get(request, "env"), &environment));
    TRY(environment_settle(&arena, &environment));
    /* Children that were kept would outlast the policy's timeout. */
    command.keeps_children = json_flag(request, "keep_children") && !plan->limits.timeout;
    command.arguments = (char *const *)arguments.at;
    for (int stream = 0; stream < 3; stream++) {
        command.passed[stream] = streams[stream];
        command.sources[stream] = terminal              ? STREAM_TERMINAL
                                  : streams[stream] < 0 ? STREAM_NULL
                                                        : STREAM_PASSED;
    }
    return process_start(supervisor, &command, json_count(request, "timeout_ms"), out);
}

int process_result(const struct process *process, json_t **out)
{
    const struct result *result = &process->result;

    if (result->outcome == OUTCOME_ERROR)
        return fail(result->error, "%s", process->why ?: "out of memory");
    if (out)
        NEED(*out = json_pack("{si ss si so sI sI}", "exit_code", result->exit_code, "outcome",
                              outcome_name(result->outcome), "signal", result->signal, "denials",
                              denials_to_json(&process->denials, process->supervisor->sandbox.id),
                              "denial_count", (json_int_t)process->denials.count, "microseconds",
                              (json_int_t)process->microseconds));
    return 0;
}

json_t *process_describe(const struct process *process, bool with_denials)
{
    json_auto_t *result = NULL;

    if (process->ended && process->result.outcome == OUTCOME_ERROR)
        result =
            json_pack("{si ss}", "exit_code", EXIT_REFUSED, "outcome", outcome_name(OUTCOME_ERROR));
    else if (process->ended && process_result(process, &result) == 0 && !with_denials)
        json_object_del(result, "denials");
    if (process->ended && !result)
        return NULL;
    return json_pack("{si sO ss sb sb so si sO* sb sb}", "process", process->id, "argv",
                     process->argv, "state", process->ended ? "ended" : "running", "detached",
                     !!process->detached, "terminal", process->has_terminal, "started",
                     json_time(process->time), "pid", process->pid, "result", result, "takes_input",
                     process->detached && process->detached->input >= 0, "interpreter",
                     process->id == process->supervisor->interpreter);
}

const char *outcome_name(enum outcome outcome)
{
    static const char *const names[] = {
        [OUTCOME_ERROR] = "error",
        [OUTCOME_EXITED] = "exited",
        [OUTCOME_SIGNALED] = "signaled",
        [OUTCOME_TIMEOUT] = "timeout",
        [OUTCOME_OUT_OF_MEMORY] = "out-of-memory",
        [OUTCOME_NOT_PERMITTED] = "not-permitted",
        [OUTCOME_NOT_FOUND] = "not-found",
    };

    return names[outcome];
}
