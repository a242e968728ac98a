#include "supervisor/request_log.h"

#include <string.h>

#include "base/json.h"

void request_log(const struct supervisor *supervisor, struct logged_request request, int result)
{
    const struct supervisor_host *host = &supervisor->host;
    const char *id = supervisor->sandbox.id;
    json_auto_t *details = request.details;

    if (!host->on_request)
        return;
    SCOPED_FREE char *why = result < 0 ? strdup(error_message()) : NULL;
    json_t *line = request_to_json(id, request.operation, request.target ?: id, result);
    json_object_update(line, details);
    json_object_update(line, request.asker);
    host->on_request(host->context, line);
    if (why)
        error_set(0, "%s", why);
}

void request_log_message(const struct supervisor *supervisor, json_t *asker, const json_t *message,
                         int result)
{
    static const char *const copied[] = {"process", "signal",      "port",   "question",
                                         "answer",  "lifetime_ms", "publish"};
    const char *op = json_member(message, "op") ?: "", *name = json_member(message, "name");
    json_t *details = supervisor->host.on_request ? json_object() : NULL;

    ARRAY_EACH (key, copied)
        json_object_set(details, *key, json_object_get(message, *key));
    if (text_is(op, "claim"))
        op = "create";
    else if (text_is(op, "snapshot") && !name)
        op = "fork";
    request_log(supervisor, (struct logged_request){asker, op, name, details}, result);
}
