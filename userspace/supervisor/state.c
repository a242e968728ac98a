#include "supervisor/state.h"

void supervisor_end(struct supervisor *supervisor, const char *state, const char *why)
{
    SCOPED_FREE char *latest = strdup(error_message());
    SCOPED_FREE char *cause = why ? strdup(why) : NULL;

    if (supervisor->ending)
        return;
    supervisor->ending = true;
    if (why)
        event_emit(&supervisor->sink, &(struct audit_event){.kind = EVENT_LIFECYCLE,
                                                            .target = state,
                                                            .rule = "baseline:lifetime",
                                                            .error = cause ?: "out of memory"});
    if (supervisor->host.on_change)
        supervisor->host.on_change(supervisor->host.context);
    /* The caller may still have a failure to report. */
    error_set(0, "%s", latest ?: "out of memory");
}
