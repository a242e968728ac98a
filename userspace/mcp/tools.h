/* The tools of `bailey mcp`. tools.json describes them, and their arguments are checked by it. */
#pragma once

#include <event2/buffer.h>

#include "ipc/message.h"
#include "supervisor/supervisor.h"

#define TOOL_SECONDS_MAX 86400
#define TOOL_WHOLE_MAX (16 << 20)

/* One call of a tool. It takes the supervisor's steps until it is done, or is cancelled. */
struct tool_call {
    struct supervisor *supervisor;
    const json_t *arguments;
    bool cancelled;
    json_t *result;
};

static inline bool tool_call_goes_on(const struct tool_call *call)
{
    return !call->cancelled && !call->supervisor->ending;
}

json_t *mcp_list_tools(void);

/* An unknown tool is -ENOSYS. Any other failure is the tool's, for the model to read. */
int mcp_call_tool(const char *name, struct tool_call *call);

/* Makes the call's result. It borrows `structured`, which is null if memory ran out. */
int tool_answer(struct tool_call *call, json_t *structured, bool failed);

/* commands.c */
int tool_run_code(struct tool_call *call);
int tool_run_command(struct tool_call *call);

/*
 * Runs a command to its end, or with no `argv` a request to the interpreter. If `whole` is given it
 * gets the standard output, up to about TOOL_WHOLE_MAX.
 */
int tool_run_to_end(struct tool_call *call, const char *const argv[3], const json_t *input,
                    struct evbuffer *whole, json_t **out);

/* These two are for background.c as well. `seconds` is the timeout if the call gives none. */
int tool_make_command(const struct tool_call *call, const char *const argv[3], double seconds,
                      json_t **out);
int tool_describe_command(const struct process *process, bool has_ended, json_t *answer);

/* cell.c */
int tool_run_cell(struct tool_call *call);

/* background.c */
int tool_start_command(struct tool_call *call);
int tool_read_output(struct tool_call *call);
int tool_kill_command(struct tool_call *call);
int tool_list_processes(struct tool_call *call);

/* files.c */
int tool_read_file(struct tool_call *call);
int tool_write_file(struct tool_call *call);
int tool_list_files(struct tool_call *call);
