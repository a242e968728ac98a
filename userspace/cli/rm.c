/* `bailey rm` */
#include <unistd.h>

#include "base/exit_codes.h"
#include "base/text.h"
#include "cli/json_output.h"
#include "cli/remote.h"
#include "cli/target.h"
#include "cli/verbs.h"

int verb_rm(struct options *options, const struct caller *caller)
{
    json_auto_t *removed = json_array();
    int failures = 0;

    if (options->word_count == 0)
        return fail(EINVAL, "rm needs an id from bailey create or bailey ps");

    for (char **id = options->words; *id; id++) {
        SCOPED_CLIENT(client);

        if (target_reach(*id, caller, &client) >= 0 && remote_remove(&client, *id) == 0) {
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
