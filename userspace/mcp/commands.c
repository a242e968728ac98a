/* The tools that run a command and wait for it. */
#include <fcntl.h>
#include <sys/param.h>

#include "mcp/message.h"
#include "mcp/tools.h"
#include "supervisor/interpreter.h"
#include "supervisor/process.h"

#define HEAD_SIZE 49152
#define TAIL_SIZE 16384
#define TIMEOUT_SECONDS 120
#define DRAIN_READS_MAX 1024

/* A model can use only so much, and a failure is told at the end; so the middle is dropped. */
struct excerpt {
    size_t size, dropped;
    char kept[HEAD_SIZE + 2 * TAIL_SIZE];
};

/* Our ends of a command's streams. */
struct capture {
    int fds[3];
    loop_event *ready[3];
    struct blob input;
    struct excerpt outputs[2];
    struct evbuffer *whole; /* gets standard output in place of an excerpt; or null */
};

static void close_stream(struct capture *capture, int stream)
{
    loop_event_free(&capture->ready[stream]);
    fd_close(&capture->fds[stream]);
}

static bool read_output(struct capture *capture, int stream)
{
    struct excerpt *output = &capture->outputs[stream - 1];

    if (output->size == sizeof(output->kept)) {
        memcpy(output->kept + HEAD_SIZE, output->kept + HEAD_SIZE + TAIL_SIZE, TAIL_SIZE);
        output->size -= TAIL_SIZE;
        output->dropped += TAIL_SIZE;
    }
    ssize_t got = read(capture->fds[stream], output->kept + output->size,
                       sizeof(output->kept) - output->size);
    if (stream == 2 || !capture->whole)
        output->size += got > 0 ? got : 0;
    else if (got > 0 && evbuffer_get_length(capture->whole) < TOOL_WHOLE_MAX)
        evbuffer_add(capture->whole, output->kept, got);
    if (got == 0)
        close_stream(capture, stream);
    return got > 0;
}

CALLBACK(on_ready)
{
    struct capture *capture = context;
    struct blob *input = &capture->input;
    int stream = fd == capture->fds[0] ? 0 : fd == capture->fds[1] ? 1 : 2;
    ssize_t written = stream ? 0 : write(fd, input->data, input->size);

    if (written > 0)
        *input = (struct blob){input->data + written, input->size - written};
    if (stream)
        read_output(capture, stream);
    else if (input->size == 0 || (written < 0 && errno != EAGAIN))
        close_stream(capture, 0);
    if (capture->ready[stream] && loop_event_arm(capture->ready[stream]) < 0)
        close_stream(capture, stream);
}

static json_t *finish_output(struct capture *capture, int stream)
{
    const struct excerpt *output = &capture->outputs[stream - 1];

    for (int reads = 0; reads < DRAIN_READS_MAX && read_output(capture, stream); reads++)
        continue;
    if (!output->dropped)
        return json_from_bytes((struct blob){output->kept, output->size});
    json_auto_t *head = json_from_bytes((struct blob){output->kept, HEAD_SIZE});
    json_auto_t *tail =
        json_from_bytes((struct blob){output->kept + HEAD_SIZE, output->size - HEAD_SIZE});
    return head && tail ? json_sprintf("%s\n[%zu bytes left out]\n%s", json_string_value(head),
                                       output->dropped, json_string_value(tail))
                        : NULL;
}

static void capture_close(struct capture *capture)
{
    for (int stream = 0; stream < 3; stream++)
        close_stream(capture, stream);
}

static int start_captured(struct tool_call *call, const json_t *command, const json_t *input,
                          struct capture *capture, struct process **out)
{
    SCOPED_MESSAGE theirs = {.fds = {-1, -1, -1}, .fd_count = 3};

    capture->input = (struct blob){json_string_value(input), json_string_length(input)};
    for (int stream = input ? 0 : 1; stream < 3; stream++) {
        TRY(loop_pipe(call->supervisor->loop, stream == 0, on_ready, capture, &capture->fds[stream],
                      &theirs.fds[stream], &capture->ready[stream]));
        TRY(loop_event_arm(capture->ready[stream]));
    }
    return interpreter_or_process_start(call->supervisor, command, theirs.fds, out);
}

/* Adds to `answer` what a model can use of a command's result, or of its denials so far. */
int tool_describe_command(const struct process *process, bool has_ended, json_t *answer)
{
    json_auto_t *result = NULL;

    if (has_ended)
        TRY(process_result(process, &result));
    else
        NEED(result = json_pack("{so sI}", "denials", denials_to_json(&process->denials, ""),
                                "denial_count", (json_int_t)process->denials.count));
    JSON_EACH (denial, json_object_get(result, "denials")) {
        json_object_del(denial, "time");
        json_object_del(denial, "sandbox");
        json_object_del(denial, "pid");
    }
    json_object_del(result, "microseconds");
    NEED(json_object_update(answer, result) == 0);
    if (process->result.exit_code && !plan_has_lsm(process->supervisor->sandbox.plan))
        NEED(json_object_set_new(answer, "note",
                                 json_string("on this host, denials of files and programs are not "
                                             "listed; they show as errors in the output")) == 0);
    return 0;
}

int tool_make_command(const struct tool_call *call, const char *const argv[3], double seconds,
                      json_t **out)
{
    const json_t *given = json_object_get(call->arguments, "timeout_seconds");

    seconds = given ? json_number_value(given) : seconds;
    if (given && (seconds <= 0 || seconds > TOOL_SECONDS_MAX))
        return fail(EINVAL, "timeout_seconds must be above 0, and a day at most");
    json_int_t timeout = (json_int_t)MAX(seconds * 1000, !!given);
    if (argv && strlen(argv[2]) >= ARGUMENT_MAX)
        return fail(E2BIG, "that is more than 128 KiB; write it to a file, and run the file");
    NEED(*out = argv ? json_pack("{s[sss] sI}", "argv", argv[0], argv[1], argv[2], "timeout_ms",
                                 timeout)
                     : json_pack("{sb sI}", "interpreter", true, "timeout_ms", timeout));
    return 0;
}

int tool_run_to_end(struct tool_call *call, const char *const argv[3], const json_t *input,
                    struct evbuffer *whole, json_t **out)
{
    SCOPED(capture_close) struct capture capture = {.fds = {-1, -1, -1}, .whole = whole};
    SCOPED(process_release) struct process *process = NULL;
    json_auto_t *command = NULL;

    TRY(tool_make_command(call, argv, TIMEOUT_SECONDS, &command));
    TRY(start_captured(call, command, input, &capture, &process));
    while (!process->ended && !call->supervisor->ending) {
        if (call->cancelled)
            process_signal(process, SIGKILL);
        supervisor_step(call->supervisor);
    }
    if (!process->ended)
        supervisor_stop(call->supervisor);

    json_auto_t *answer = json_pack("{so so}", "stdout", finish_output(&capture, 1), "stderr",
                                    finish_output(&capture, 2));
    TRY(tool_describe_command(process, true, answer));
    *out = json_incref(answer);
    return 0;
}

static int run(struct tool_call *call, const char *program, const char *flag, const char *code)
{
    json_auto_t *answer = NULL;

    TRY(tool_run_to_end(call, (const char *[]){program, flag, code},
                        json_object_get(call->arguments, "stdin"), NULL, &answer));
    return tool_answer(call, answer, json_count(answer, "exit_code"));
}

int tool_run_command(struct tool_call *call)
{
    return run(call, "sh", "-c", json_member(call->arguments, "command"));
}

int tool_run_code(struct tool_call *call)
{
    static const char *const languages[][3] = {
        {"python", "python3", "-c"}, {"javascript", "node", "-e"}, {"shell", "sh", "-c"}};
    const char *name = json_member(call->arguments, "language") ?: "python";

    for (size_t i = 0; i < COUNT(languages); i++)
        if (text_is(languages[i][0], name))
            return run(call, languages[i][1], languages[i][2],
                       json_member(call->arguments, "code"));
    return fail(EINVAL, "the languages are python, javascript and shell");
}
