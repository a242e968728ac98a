/* `bailey create` */
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "cli/json_output.h"
#include "cli/remote.h"
#include "cli/verbs.h"

static int copy_input(struct client *client, const char *id, const char *source)
{
    struct stat status;
    bool folder = stat(source, &status) == 0 && S_ISDIR(status.st_mode);
    int result = remote_copy_in(client, id, source, folder ? "." : path_name(source), NULL);
    SCOPED_FREE char *why = result < 0 ? strdup(error_message()) : NULL;

    if (result == 0)
        return 0;
    remote_remove(client, id);
    return fail(-result, "--in: %s", why ?: "out of memory");
}

int verb_create(struct options *options, const struct caller *caller)
{
    json_auto_t *policy = NULL;
    json_auto_t *request = NULL;
    json_auto_t *sandbox = NULL;
    SCOPED_CLIENT(client);

    TRY(remote_policy(options, caller, &policy));
    TRY(client_open(&client));
    TRY(options_settings(options, true, &request));
    TRY(remote_fill(request, json_pack("{sO sI}", "policy", policy, "idle_timeout_ms",
                                       (json_int_t)options->idle_timeout)));
    TRY(client_request(&client, "Create", json_incref(request)));
    TRY(client_reply(&client, &sandbox));
    TRY(remote_complete(sandbox));
    const char *id = json_member(sandbox, "sandbox") ?: "";
    JSON_EACH (limit, json_object_get(sandbox, "partial"))
        say("partial: %s", json_string_value(limit));
    if (options->input) {
        ACCESS_FILES_AS(caller->uid, caller->gid);
        TRY(copy_input(&client, id, options->input));
    }
    if (options->json)
        return json_write(STDOUT_FILENO, json_incref(sandbox));
    print_line(stdout, "%s", id);
    return 0;
}
