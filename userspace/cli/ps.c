/* `bailey ps`: the running sandboxes, or the commands in one. */
#include <unistd.h>

#include "base/text.h"
#include "cli/json_output.h"
#include "cli/remote.h"
#include "cli/target.h"
#include "cli/verbs.h"

static int list_at_agent(json_t *found)
{
    json_auto_t *answer = NULL;
    SCOPED_CLIENT(client);

    TRY(target_reach_agent(&client));
    if (client.fd < 0)
        return 0;
    TRY(client_request(&client, "List", json_object()));
    TRY(client_reply(&client, &answer));
    JSON_EACH (sandbox, json_object_get(answer, "sandboxes"))
        NEED(remote_complete(sandbox) == 0 && json_array_append(found, sandbox) == 0);
    return 0;
}

static void print_sandbox(const json_t *sandbox)
{
    const char *program = json_member(sandbox, "program");

    printf("%-12s  %-7lld  %.19sZ  ", json_member(sandbox, "sandbox") ?: "",
           json_integer_value(json_object_get(sandbox, "pid")),
           json_member(sandbox, "started") ?: "");
    if (program)
        puts(program);
    else
        print_line(stdout, "(policy %s, %s)", json_member(sandbox, "policy") ?: "",
                   json_member(sandbox, "state") ?: "");
}

static int print_process(const json_t *process)
{
    const json_t *result = json_object_get(process, "result");
    const char *state = json_flag(process, "detached") ? "detached" : "running";
    SCOPED_ARENA arena = {0};
    const char *command = "";

    if (result)
        NEED(state = arena_printf(&arena, "%s %d", json_member(result, "outcome") ?: "",
                                  (int)json_count(result, "exit_code")));
    JSON_EACH (word, json_object_get(process, "argv"))
        NEED(command = arena_printf(&arena, "%s %s", command, json_string_value(word)));
    print_line(stdout, "%-7zu  %.19sZ  %-17s %s", (size_t)json_count(process, "process"),
               json_member(process, "started") ?: "", state, command);
    return 0;
}

static int list_processes(const struct options *options, const struct caller *caller)
{
    json_auto_t *processes = NULL;
    SCOPED_CLIENT(client);

    if (options->word_count > 1 || options->labels.count)
        return fail(EINVAL, "ps takes one id, or else labels");
    TRY(target_reach(options->words[0], caller, &client));
    TRY(remote_processes(&client, options->words[0], &processes));
    if (options->json)
        return json_write(STDOUT_FILENO, json_incref(processes));
    printf("%-7s  %-20s  %-17s  %s\n", "PROCESS", "STARTED", "STATE", "COMMAND");
    JSON_EACH (process, processes)
        TRY(print_process(process));
    return 0;
}

static bool has_labels(const json_t *sandbox, const json_t *wanted)
{
    JSON_EACH (label, wanted)
        if (!text_is(json_member(json_object_get(sandbox, "labels"), json_member(label, "key"))
                         ?: "",
                     json_member(label, "value")))
            return false;
    return true;
}

int verb_ps(struct options *options, const struct caller *caller)
{
    SCOPED(targets_close) targets list = {0};
    json_auto_t *found = json_array();
    json_auto_t *wanted = NULL;

    if (options->word_count)
        return list_processes(options, caller);
    TRY(options_settings(options, false, &wanted));
    TRY(targets_find(options->policy.arena, caller, "", &list));
    VEC_EACH (target, &list) {
        TRY(remote_fill(target->description, json_pack("{si}", "owner", caller->uid)));
        NEED(remote_complete(target->description) == 0 &&
             json_array_append(found, target->description) == 0);
    }
    if (list_at_agent(found) < 0)
        say("%s", error_message());
    for (size_t i = json_array_size(found); i-- > 0;)
        if (!has_labels(json_array_get(found, i), json_object_get(wanted, "labels")))
            json_array_remove(found, i);
    if (options->json)
        return json_write(STDOUT_FILENO, json_incref(found));
    printf("%-12s  %-7s  %-20s  %s\n", "ID", "PID", "STARTED", "PROGRAM");
    JSON_EACH (sandbox, found)
        print_sandbox(sandbox);
    return 0;
}
