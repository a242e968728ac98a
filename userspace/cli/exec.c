/* `bailey exec`, `attach` and `kill`: the commands in a sandbox that is running. */
#include <signal.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/command_streams.h"
#include "cli/remote.h"
#include "cli/target.h"
#include "cli/verbs.h"

static int list_variables(const struct options *options, json_t *list)
{
    const char *terminal = options->tty && isatty(STDIN_FILENO) ? getenv("TERM") : NULL;

    if (terminal && text_is_utf8(terminal))
        NEED(json_array_append_new(list, json_sprintf("TERM=%s", terminal)) == 0);
    VEC_EACH (variable, &options->policy.variables) {
        const char *value = variable->value ?: getenv(variable->name);

        if (value && json_array_append_new(list, json_sprintf("%s=%s", variable->name, value)) < 0)
            return fail(EILSEQ, "%s: the agent takes only UTF-8", variable->origin.label);
    }
    return 0;
}

static int make_request(const struct options *options, json_t **out)
{
    uint64_t timeout = policy_value(&options->policy, SETTING_TIMEOUT);
    json_auto_t *arguments = json_array();
    json_auto_t *variables = json_array();

    for (char **word = options->words + 1; *word; word++)
        if (json_array_append_new(arguments, json_string(*word)) < 0)
            return fail(EILSEQ, "the agent takes only UTF-8 in arguments");
    if (options->cwd && !text_is_utf8(options->cwd))
        return fail(EILSEQ, "--cwd: the agent takes only UTF-8");
    if (timeout > UINT32_MAX)
        return fail(EINVAL, "--timeout can be 49 days at most");
    TRY(list_variables(options, variables));
    NEED(*out = json_pack("{so s{sO sO sI ss* so*}}", "sandbox", json_text(options->words[0]),
                          "command", "argv", arguments, "env", variables, "timeout_ms",
                          (json_int_t)timeout, "cwd", options->cwd, "terminal",
                          options->tty ? command_terminal_size() : NULL));
    return 0;
}

static int start_detached(struct client *client, const char *program, json_t *request)
{
    ProtobufCMessage *reply = NULL;

    TRY(client_request(client, "Start", request));
    TRY(client_receive(client, true, &reply));
    const Bailey__V1__Process *process = (Bailey__V1__Process *)reply;
    if (!process)
        return fail(EPROTO, "the agent gave no answer");
    if (process->result && !process->pid)
        return command_summarise(program, process->result);
    printf("%u\n", process->process);
    return 0;
}

int verb_exec(struct options *options, const struct caller *caller)
{
    SCOPED_CLIENT(client);
    json_t *request;

    if (options->word_count < 2)
        return fail(EINVAL, "exec needs an id and a command, as in: bailey exec ID -- ls");
    TRY(target_reach(options->words[0], caller, &client));
    TRY(make_request(options, &request));
    if (options->detach)
        return start_detached(&client, options->words[1], request);
    return command_streams_join(
        &client, (struct command_call){"Exec", options->words[1], .has_terminal = options->tty},
        request);
}

/* Reaches the sandbox, and makes a request that names it and the process. */
static int name_process(const struct options *options, const struct caller *caller,
                        const char *verb, struct client *client, json_t **out)
{
    const char *word = options->word_count == 2 ? options->words[1] : "";
    unsigned long long process = word[strspn(word, DIGITS)] ? 0 : strtoull(word, NULL, 10);

    if (process == 0 || process > UINT32_MAX)
        return fail(EINVAL, "%s needs an id and a process from bailey ps ID, as in: bailey %s ID 1",
                    verb, verb);
    TRY(target_reach(options->words[0], caller, client));
    NEED(*out = json_pack("{so sI}", "sandbox", json_text(options->words[0]), "process",
                          (json_int_t)process));
    return 0;
}

int verb_attach(struct options *options, const struct caller *caller)
{
    struct command_call call = {"Attach", "the command", .is_detached = true,
                                .recent_only = options->recent};
    json_auto_t *request = NULL;
    json_auto_t *processes = NULL;
    SCOPED_CLIENT(client);

    TRY(name_process(options, caller, "attach", &client, &request));
    TRY(remote_processes(&client, options->words[0], &processes));
    JSON_EACH (process, processes)
        if (json_count(process, "process") == json_count(request, "process"))
            call.has_terminal = json_flag(process, "terminal");
    NEED(json_object_set_new(request, "recent_only", json_boolean(options->recent)) == 0);
    return command_streams_join(&client, call, json_incref(request));
}

static int read_signal(const char *text)
{
    const char *name = text + (strncasecmp(text, "SIG", 3) ? 0 : 3);

    for (int number = 1; sigabbrev_np(number); number++)
        if (strcasecmp(name, sigabbrev_np(number)) == 0 ||
            (!text[strspn(text, DIGITS)] && strtol(text, NULL, 10) == number))
            return number;
    return fail(EINVAL, "--signal: '%s' is no signal; write a name such as TERM", text);
}

int verb_kill(struct options *options, const struct caller *caller)
{
    int number = read_signal(options->signal ?: "KILL");
    json_auto_t *request = NULL;
    SCOPED_CLIENT(client);

    TRY(number);
    TRY(name_process(options, caller, "kill", &client, &request));
    NEED(json_object_set_new(request, "signal", json_integer(number)) == 0);
    TRY(client_request(&client, "Kill", json_incref(request)));
    return client_reply(&client, NULL);
}
