/* The commands of one sandbox, from their start to their result. Any number may run at once. */
#pragma once

#include "base/denials.h"
#include "sandbox/command.h"
#include "supervisor/state.h"

#define ARGUMENT_MAX (128 << 10) /* the kernel's, with its NUL */

enum outcome {
    OUTCOME_ERROR, /* bailey failed or refused */
    OUTCOME_EXITED,
    OUTCOME_SIGNALED,
    OUTCOME_TIMEOUT,
    OUTCOME_OUT_OF_MEMORY,
    OUTCOME_NOT_PERMITTED,
    OUTCOME_NOT_FOUND,
};

struct result {
    enum outcome outcome;
    int exit_code;
    int signal; /* that ended the command, or 0 */
    int error;  /* why it could not be run, or 0 */
};

struct process {
    TAILQ_ENTRY(process) siblings;
    struct supervisor *supervisor;
    struct arena arena;
    uint32_t id;
    pid_t pid; /* inside; 0 until it has started */
    const char *folder;
    json_t *argv;  /* for a list; cut short */
    json_t *asker; /* or null */
    struct timespec time;
    struct detached *detached; /* or null */
    bool foreground;           /* the sandbox ends with it */
    bool has_terminal, stopped, killing, timed_out, ended;
    bool reported, released; /* it is freed once both are so */
    uint64_t started, microseconds;
    uint64_t deadline; /* milliseconds, or 0 */
    loop_event *timer;
    int64_t earlier_oom_kills;
    bool starved;           /* so its guest says */
    struct denials denials; /* of the whole sandbox, while it ran */
    struct result result;
    const char *why; /* for OUTCOME_ERROR */
};

/* `timeout` is in milliseconds, and may shorten the policy's. Release the process afterwards. */
int process_start(struct supervisor *supervisor, const struct command *command, uint64_t timeout,
                  struct process **out);

/* The same, from the members of a Command in api/agent.proto. A stream of -1 is /dev/null. */
int process_start_requested(struct supervisor *supervisor, const json_t *request,
                            const int streams[3], struct process **out);

/* Checks a list of NAME=VALUE, and adds it to `out`. */
int process_read_variables(struct arena *arena, const json_t *list, strings *out);

int process_find(const struct supervisor *supervisor, uint64_t id, struct process **out);

/* The members of a Process in api/agent.proto. Null when out of memory. */
json_t *process_describe(const struct process *process, bool with_denials);

/* `terminal` has the members of a Terminal. */
void process_resize(const struct process *process, const json_t *terminal);

/* For a caller's signal. SIGKILL ends all that the command has started. */
int process_signal(struct process *process, int number);

/* Kills it if it is running. It is freed once it has ended. */
void process_release(struct process **process);

/* For one that has ended: fails as it did, or gives the members of a Result. `out` may be null. */
int process_result(const struct process *process, json_t **out);

const char *outcome_name(enum outcome outcome);

/* For the supervisor. */
void processes_on_frame(void *context, int result, const struct frame *frame);
void processes_note(struct supervisor *supervisor, const struct audit_event *event);
void processes_watch_memory(struct supervisor *supervisor);
void processes_postpone(struct supervisor *supervisor, uint64_t milliseconds); /* after a thaw */
void processes_stop(struct supervisor *supervisor);
void processes_fail(struct supervisor *supervisor, int result);
void processes_close(struct supervisor *supervisor);
