/* `bailey rm` */
#include <unistd.h>

#include "base/exit_codes.h"
#include "base/text.h"
#include "cli/json_output.h"
#include "cli/remote.h"
#include "cli/verbs.h"

int verb_rm(struct options *options, const struct caller *caller)
{
    json_auto_t *removed = json_array();
    SCOPED_CLIENT(client);
    int failures = 0;

    (void)caller;
    if (options->word_count == 0)
        return fail(EINVAL, "rm needs an id from bailey create or bailey ps");
    TRY(client_open(&client));
    for (char **id = options->words; *id; id++) {
        if (remote_remove(&client, *id) == 0) {
            NEED(json_array_append_new(removed, json_text(*id)) == 0);
            continue;
        }
        say("%s", error_message());
        failures++;
    }
    if (options->json)
        TRY(json_write(STDOUT_FILENO, json_incref(removed)));
    return failures ? EXIT_REFUSED : 0;
}
