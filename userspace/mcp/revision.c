#include "mcp/revision.h"

#include "base/json.h"
#include "base/text.h"
#include "mcp/message.h"

#define META "io.modelcontextprotocol/"
#define CACHED_MILLISECONDS 3600000
#define INSTRUCTIONS                                                                               \
    "These tools work in one sandbox, and relative paths start in the same folder for all of "     \
    "them. "                                                                                       \
    "Files stay from call to call. Variables do not, and processes stay only if start_command "    \
    "started them. "                                                                               \
    "What the policy denies is listed in a result's denials, and only the user can change the "    \
    "policy."

/* Only the first has no `initialize`. */
static const char *const revisions[] = {"2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26",
                                        "2024-11-05"};

/* Its place in the list, or -1. */
static int find(const char *revision)
{
    for (size_t i = 0; revision && i < COUNT(revisions); i++)
        if (text_is(revisions[i], revision))
            return (int)i;
    return -1;
}

static json_t *list_revisions(void)
{
    json_auto_t *list = json_array();

    ARRAY_EACH (revision, revisions)
        if (json_array_append_new(list, json_string(*revision)) < 0)
            return NULL;
    return json_incref(list);
}

static json_t *name_server(void)
{
    return json_pack("{ss ss}", "name", "bailey", "version", BAILEY_VERSION);
}

static const json_t *meta_of(const json_t *request)
{
    return json_object_get(json_object_get(request, "params"), "_meta");
}

json_t *revision_initialize(const json_t *parameters)
{
    int asked = find(json_member(parameters, "protocolVersion"));

    return json_pack("{ss s{s{}} so ss}", "protocolVersion", revisions[asked > 0 ? asked : 1],
                     "capabilities", "tools", "serverInfo", name_server(), "instructions",
                     INSTRUCTIONS);
}

json_t *revision_discover(void)
{
    return json_pack("{so s{s{}} ss}", "supportedVersions", list_revisions(), "capabilities",
                     "tools", "instructions", INSTRUCTIONS);
}

json_t *revision_refusal(const json_t *request)
{
    const json_t *meta = meta_of(request);
    json_t *id = json_object_get(request, "id"),
           *asked = json_object_get(meta, META "protocolVersion");

    if (!asked && !text_is(json_member(request, "method"), "server/discover"))
        return NULL;
    if (json_is_string(asked) && find(json_string_value(asked)) < 0)
        return json_pack("{ss sO s{si ss s{so sO}}}", "jsonrpc", "2.0", "id", id, "error", "code",
                         RPC_UNSUPPORTED_REVISION, "message",
                         "this server does not speak that revision", "data", "supported",
                         list_revisions(), "requested", asked);
    if (!json_is_string(asked) || !json_is_object(json_object_get(meta, META "clientCapabilities")))
        return rpc_failure(id, RPC_INVALID_PARAMETERS,
                           "_meta needs " META "protocolVersion and " META "clientCapabilities");
    return NULL;
}

json_t *revision_answer(const json_t *request, json_t *result)
{
    json_auto_t *owned = result;

    if (json_object_get(meta_of(request), META "protocolVersion")) {
        bool is_fixed =
            text_has_word("server/discover tools/list", ' ', json_member(request, "method"));
        json_auto_t *added =
            json_pack("{ss s{so} so* ss*}", "resultType", "complete", "_meta", META "serverInfo",
                      name_server(), "ttlMs", is_fixed ? json_integer(CACHED_MILLISECONDS) : NULL,
                      "cacheScope", is_fixed ? "public" : NULL);

        if (json_object_update(owned, added) < 0)
            return NULL;
    }
    return json_pack("{ss sO sO}", "jsonrpc", "2.0", "id", json_object_get(request, "id"), "result",
                     owned);
}
