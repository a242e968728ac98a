/* The tools for commands that go on between calls. */
#include <signal.h>
#include <sys/param.h>

#include "mcp/message.h"
#include "mcp/tools.h"
#include "supervisor/detached.h"

#define SHOWN_BYTES_MAX 65536

static int find(const struct tool_call *call, struct detached **out)
{
    double number = json_number_value(json_object_get(call->arguments, "process"));
    uint32_t id = number > 0 && number < UINT32_MAX ? (uint32_t)number : 0;

    if (id != number || detached_find(call->supervisor, id, out) < 0)
        return fail(ESRCH, "there is no background command %g; list_processes lists them", number);
    return 0;
}

/*
 * Other callers can make the supervisor forget a command that has ended, so it is looked up anew.
 */
static int await(struct tool_call *call, uint32_t id, bool (*is_done)(const struct detached *),
                 uint64_t milliseconds, struct detached **out)
{
    SCOPED(loop_event_free) loop_event *timer = NULL;

    NEED(timer = evtimer_new(call->supervisor->loop, loop_wake, NULL));
    timer_set(timer, milliseconds);
    for (;;) {
        TRY(detached_find(call->supervisor, id, out));
        if (is_done(*out) || !evtimer_pending(timer, NULL) || !tool_call_goes_on(call))
            return 0;
        supervisor_step(call->supervisor);
    }
}

static json_t *take_output(struct detached *detached, int stream)
{
    static char output[OUTPUT_BUFFER_SIZE];
    uint64_t dropped = 0;
    size_t size = detached_read(detached, stream, output, &dropped),
           cut = size - MIN(size, SHOWN_BYTES_MAX);
    json_auto_t *text = json_from_bytes((struct blob){output + cut, size - cut});

    if (!text || dropped + cut == 0)
        return json_incref(text);
    return json_sprintf("[%zu bytes left out]\n%s", (size_t)dropped + cut, json_string_value(text));
}

/* What it has written since the last such answer, and its result if it has one. */
static int report(struct tool_call *call, struct detached *detached)
{
    bool is_over = detached_is_over(detached);

    /* A cancelled call has no answer, so the output stays for the next. */
    if (call->cancelled)
        return 0;
    json_auto_t *answer =
        json_pack("{si sb so so}", "process", detached->process->id, "running", !is_over, "stdout",
                  take_output(detached, 0), "stderr", take_output(detached, 1));
    TRY(tool_describe_command(detached->process, is_over, answer));
    return tool_answer(call, answer, false);
}

static bool has_started(const struct detached *detached)
{
    return detached->process->pid || detached_is_over(detached);
}

int tool_start_command(struct tool_call *call)
{
    json_auto_t *command = NULL;
    struct detached *detached;

    TRY(tool_make_command(
        call, (const char *[]){"sh", "-c", json_member(call->arguments, "command")}, 0, &command));
    TRY(detached_start(call->supervisor, command, &detached));
    fd_close(&detached->input);
    TRY(await(call, detached->process->id, has_started, TOOL_SECONDS_MAX * 1000ULL, &detached));
    return report(call, detached);
}

int tool_read_output(struct tool_call *call)
{
    double seconds = json_number_value(json_object_get(call->arguments, "wait_seconds"));
    struct detached *detached;

    if (seconds < 0 || seconds > TOOL_SECONDS_MAX)
        return fail(EINVAL, "wait_seconds must be from 0 to a day");
    TRY(find(call, &detached));
    TRY(await(call, detached->process->id, detached_is_over, (uint64_t)(seconds * 1000),
              &detached));
    return report(call, detached);
}

int tool_kill_command(struct tool_call *call)
{
    struct detached *detached;

    TRY(find(call, &detached));
    TRY(process_signal(detached->process, SIGKILL));
    TRY(await(call, detached->process->id, detached_is_over, TOOL_SECONDS_MAX * 1000ULL,
              &detached));
    return report(call, detached);
}

int tool_list_processes(struct tool_call *call)
{
    json_auto_t *list = json_array();

    LIST_EACH (detached, &call->supervisor->detached) {
        const struct process *process = detached->process;

        NEED(json_array_append_new(
                 list,
                 json_pack("{si sO sb so*}", "process", process->id, "argv", process->argv,
                           "running", !process->ended, "exit_code",
                           process->ended ? json_integer(process->result.exit_code) : NULL)) == 0);
    }
    json_auto_t *answer = json_pack("{sO}", "processes", list);
    return tool_answer(call, answer, false);
}
