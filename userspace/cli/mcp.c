/* `bailey mcp` */
#include <fcntl.h>

#include "cli/journal.h"
#include "cli/outputs.h"
#include "cli/rule_status.h"
#include "cli/verbs.h"
#include "mcp/server.h"

static int open_audit(void *context, const struct sandbox *sandbox)
{
    struct journal *journal = context;

    journal->sandbox = sandbox->id;
    return journal->audit >= 0
               ? 0
               : output_open(sandbox->plan, OUTPUT_AUDIT, O_APPEND, &journal->audit);
}

static void warn(void *context, const struct sandbox *sandbox)
{
    (void)context;
    rule_statuses_warn(sandbox->plan->policy, &sandbox->statuses);
}

int verb_mcp(struct options *options, const struct caller *caller)
{
    struct journal journal = {.arena = options->policy.arena, .audit = -1};
    const char *audit = options->outputs[OUTPUT_AUDIT];
    json_auto_t *settings = NULL;

    TRY(options_read_files(options));
    TRY(options_settings(options, true, &settings));
    /* The caller's own Python is granted, as it would be by `bailey run`. Without a gateway the
     * network would fail silently. */
    int status = mcp_serve(&(struct mcp_settings){
        .policy = &options->policy,
        .settings = settings,
        .input = options->input,
        .spec = {.caller = caller,
                 .request = {.command = "python3", .outputs[OUTPUT_AUDIT] = audit},
                 .reports_allowed = audit,
                 .wants_gateway = true,
                 .prepare = open_audit,
                 .context = &journal},
        .events = {journal_deliver, &journal},
        .on_open = warn});
    fd_close(&journal.audit);
    return status;
}
