/* `bailey exec`: a command in a sandbox that is running. */
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/exit_codes.h"
#include "base/fd.h"
#include "base/text.h"
#include "cli/remote.h"
#include "cli/signals.h"
#include "cli/target.h"
#include "cli/verbs.h"

#define DENIALS_SHOWN 8

struct exec {
    struct client client;
    const char *program;
    int input, signals;
    int status; /* -1 until it is known */
};

static int list_variables(const struct policy *policy, json_t *list)
{
    VEC_EACH (variable, &policy->variables) {
        const char *value = variable->value ?: getenv(variable->name);

        if (value && json_array_append_new(list, json_sprintf("%s=%s", variable->name, value)) < 0)
            return fail(EILSEQ, "%s: the agent takes only UTF-8", variable->origin.label);
    }
    return 0;
}

static int send_command(struct exec *exec, const struct options *options)
{
    uint64_t timeout = policy_value(&options->policy, SETTING_TIMEOUT);
    json_auto_t *arguments = json_array();
    json_auto_t *variables = json_array();

    for (char **word = options->words + 1; *word; word++)
        if (json_array_append_new(arguments, json_string(*word)) < 0)
            return fail(EILSEQ, "the agent takes only UTF-8 in arguments");
    if (timeout > UINT32_MAX)
        return fail(EINVAL, "--timeout can be 49 days at most");
    TRY(list_variables(&options->policy, variables));
    json_auto_t *first =
        json_pack("{so s{sO sO sI}}", "sandbox", json_text(options->words[0]), "command", "argv",
                  arguments, "env", variables, "timeout_ms", (json_int_t)timeout);
    NEED(first);
    const ProtobufCMessage *message =
        message_from_json(options->policy.arena, DESCRIPTOR(exec_input), first);
    NEED(message);
    TRY(client_begin(&exec->client, "Exec"));
    return client_send(&exec->client, message);
}

static int pass_signal(struct exec *exec)
{
    Bailey__V1__ExecInput input = BAILEY__V1__EXEC_INPUT__INIT;
    struct signalfd_siginfo info;

    if (read(exec->signals, &info, sizeof(info)) != sizeof(info))
        return 0;
    input.signal = (int32_t)info.ssi_signo;
    /* It would wait behind input that the command is not reading. Hanging up kills the command. */
    if (client_queued(&exec->client) > 0 && input.signal != SIGUSR1 && input.signal != SIGUSR2)
        exec->status = EXIT_SIGNAL + input.signal;
    return client_send(&exec->client, &input.base);
}

static int pass_input(struct exec *exec)
{
    Bailey__V1__ExecInput input = BAILEY__V1__EXEC_INPUT__INIT;
    uint8_t buffer[API_CHUNK_SIZE];
    ssize_t got = read(exec->input, buffer, sizeof(buffer));

    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    if (got < 0 && errno != EBADF)
        return fail_errno("cannot read standard input");
    input.stdin = (ProtobufCBinaryData){got > 0 ? got : 0, buffer};
    input.close_stdin = got <= 0;
    if (got <= 0)
        exec->input = -1;
    return client_send(&exec->client, &input.base);
}

/* The agent has escaped the denials' texts. */
static void summarise(const struct exec *exec, const Bailey__V1__Result *result)
{
    uint64_t shown = 0;

    if (text_is(result->outcome, "not-found"))
        say("%s: not found", exec->program);
    else if (text_is(result->outcome, "not-permitted"))
        say("%s: may not run", exec->program);
    else if (text_is(result->outcome, "timeout"))
        say("timed out");
    else if (text_is(result->outcome, "out-of-memory"))
        say("out of memory: a process was killed at the sandbox's limit");
    for (size_t i = 0; i < result->n_denials && i < DENIALS_SHOWN; i++) {
        const Bailey__V1__Event *denial = result->denials[i];

        fprintf(stderr, "bailey: %s %s %s (%s)%s%s\n",
                text_is(denial->verdict, "deny") ? "denied" : "would deny",
                *denial->operation ? denial->operation : denial->kind, denial->target, denial->rule,
                *denial->remedy ? "; remedy: " : "", denial->remedy);
        shown += denial->count;
    }
    if (result->denial_count > shown)
        say("and %zu more denials; bailey events lists them",
            (size_t)(result->denial_count - shown));
}

static int pass_output(struct exec *exec)
{
    ProtobufCMessage *message;
    int result = 0;

    while (exec->status < 0 && (result = client_receive(&exec->client, false, &message)) > 0) {
        const Bailey__V1__ExecOutput *output = (Bailey__V1__ExecOutput *)message;

        TRY(fd_write_all(STDOUT_FILENO, output->stdout.data, output->stdout.len));
        TRY(fd_write_all(STDERR_FILENO, output->stderr.data, output->stderr.len));
        if (output->result) {
            summarise(exec, output->result);
            exec->status = output->result->exit_code & 0xff;
        }
    }
    if (exec->status >= 0 || !exec->client.closed)
        return exec->status >= 0 || result == -EAGAIN ? 0 : result;
    return result < 0 ? result : fail(EPROTO, "the agent gave no result");
}

static void exec_close(struct exec *exec)
{
    client_close(&exec->client);
    fd_close(&exec->signals);
}

int verb_exec(struct options *options, const struct caller *caller)
{
    SCOPED(exec_close)
    struct exec exec = {.client.fd = -1, .input = STDIN_FILENO, .signals = -1, .status = -1};

    if (options->word_count < 2)
        return fail(EINVAL, "exec needs an id and a command, as in: bailey exec ID -- ls");
    exec.program = options->words[1];
    TRY(target_reach(options->words[0], caller, &exec.client));
    TRY(send_command(&exec, options));
    TRY(client_exchange(&exec.client, false));
    TRY(pass_output(&exec));
    TRY(exec.signals = signals_pass_on(false));
    while (exec.status < 0) {
        struct pollfd sources[] = {
            {.fd = exec.client.fd, .events = client_events(&exec.client)},
            {.fd = client_queued(&exec.client) ? -1 : exec.input, .events = POLLIN},
            {.fd = exec.signals, .events = POLLIN},
        };

        if (poll(sources, COUNT(sources), -1) < 0 && errno != EINTR)
            return fail_errno("cannot wait for the command");
        if (sources[2].revents)
            TRY(pass_signal(&exec));
        if (sources[1].revents)
            TRY(pass_input(&exec));
        TRY(client_exchange(&exec.client, false));
        TRY(pass_output(&exec));
    }
    return exec.status;
}
