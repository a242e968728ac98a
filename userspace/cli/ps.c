/* `bailey ps` */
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

int verb_ps(struct options *options, const struct caller *caller)
{
    SCOPED(targets_close) targets list = {0};
    json_auto_t *found = json_array();

    TRY(targets_find(options->policy.arena, caller, "", &list));
    VEC_EACH (target, &list)
        NEED(json_array_append(found, target->description) == 0);
    if (list_at_agent(found) < 0)
        say("%s", error_message());
    if (options->json)
        return json_write(STDOUT_FILENO, json_incref(found));
    printf("%-12s  %-7s  %-20s  %s\n", "ID", "PID", "STARTED", "PROGRAM");
    JSON_EACH (sandbox, found)
        print_sandbox(sandbox);
    return 0;
}
