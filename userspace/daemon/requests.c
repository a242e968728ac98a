#include "daemon/requests.h"

#include <netinet/in.h>

#include "base/text.h"
#include "daemon/catalog.h"
#include "daemon/login.h"
#include "daemon/metrics_page.h"
#include "daemon/pool.h"
#include "daemon/snapshots.h"
#include "daemon/watch.h"
#include "policy/publish.h"

/* The supervisor runs as root and could bind any port, so the caller's right is checked here. */
static int check_ports(const struct principal *principal, const json_t *request)
{
    JSON_EACH (text, json_object_get(request, "publish")) {
        struct publication publication;

        TRY(publication_parse(json_string_value(text) ?: "", &publication));
        if (!principal->trusted && publication.host_port < IPPORT_RESERVED)
            return fail(EPERM, "only root may publish port %u; choose one above %d",
                        publication.host_port, IPPORT_RESERVED - 1);
    }
    return 0;
}

static int serve_claim(struct manager *manager, const struct principal *principal,
                       const json_t *request, int *channel)
{
    json_auto_t *template = NULL;

    TRY(check_ports(principal, request) ?: pools_check_room(manager, principal));
    if (json_object_get(request, "lent") && !caller_may_lend(&manager->callers, principal))
        return fail(EPERM, NO_LENDING);
    TRY(catalog_template(manager, principal, json_object_get(request, "policy"), &template));
    TRY(catalog_pin(manager, principal, template));
    return pool_claim(manager, principal, request, template, channel);
}

static int serve_attach(struct manager *manager, const struct principal *principal,
                        const json_t *request, int *channel)
{
    struct sandbox_entry *entry;

    TRY(entry_find(manager, principal, json_member(request, "sandbox"), &entry));
    return entry_hand(
        entry, principal,
        json_pack("{ss sb}", "op", "attach", "contexts_only", principal->scope == SCOPE_PORTS),
        *channel);
}

static int serve_connect(struct manager *manager, const struct principal *principal,
                         const json_t *request, int *channel)
{
    struct sandbox_entry *entry;

    TRY(entry_find(manager, principal, json_member(request, "sandbox"), &entry));
    if (principal->scope == SCOPE_PUBLIC && !login_is_public(manager, entry, principal))
        return fail(EPERM, "the sandbox's ports are no longer public");
    TRY(entry_check_is_current(entry));
    return entry_hand(
        entry, principal,
        json_pack("{ss sI}", "op", "connect", "port", (json_int_t)json_count(request, "port")),
        *channel);
}

/* The installed policy is read again, and the caller's rules are joined to it. */
static int read_replacement(const struct manager *manager, const struct principal *principal,
                            const struct sandbox_entry *entry, json_t *policy, json_t *update)
{
    json_auto_t *wanted = json_copy(policy);
    json_auto_t *template = NULL;

    if (!text_is(json_member(policy, "name") ?: entry->policy, entry->policy))
        return fail(EINVAL, "the sandbox was made from the policy %s, and stays with it",
                    entry->policy);
    NEED(json_object_set_new(wanted, "name", json_string(entry->policy)) == 0);
    TRY(catalog_template(manager, principal, wanted, &template));
    NEED(json_object_set(update, "lines", json_object_get(template, "lines")) == 0);
    return 0;
}

static int serve_update(struct manager *manager, const struct principal *principal,
                        const json_t *request, int *channel)
{
    json_t *add = json_object_get(request, "add"), *policy = json_object_get(request, "policy");
    json_t *publish = json_object_get(request, "publish"),
           *labels = json_object_get(request, "labels"),
           *lifetime = json_object_get(request, "lifetime_ms");
    json_auto_t *update =
        json_pack("{ss sO* sO* sO* sO* sI}", "op", "update", "add", add, "publish", publish,
                  "labels", labels, "lifetime_ms", lifetime, "lifetime_max_ms",
                  (json_int_t)(principal->trusted ? 0 : manager->settings.lifetime));
    struct sandbox_entry *entry;

    NEED(update);
    TRY(entry_find(manager, principal, json_member(request, "sandbox"), &entry));
    if ((add && policy) || !(add || policy || publish || labels || lifetime))
        return fail(
            EINVAL,
            "an update needs either a policy or rules to add, or else ports, labels or a lifetime");
    if (publish || labels || lifetime)
        TRY(entry_check_is_current(entry));
    TRY(check_ports(principal, request));
    if (add)
        TRY(catalog_check_additions(principal, add));
    if (policy)
        TRY(read_replacement(manager, principal, entry, policy, update));
    return entry_hand(entry, principal, json_incref(update), *channel);
}

/* An approval allows a destination, which an update would let only a trusted caller do. */
static int serve_answer(struct manager *manager, const struct principal *principal,
                        const json_t *request, int *channel)
{
    struct sandbox_entry *entry;

    TRY(entry_find(manager, principal, json_member(request, "sandbox"), &entry));
    if (!principal->trusted && !text_is(json_member(request, "answer") ?: "", "deny"))
        return fail(EPERM, "only root may allow a destination; other callers may answer deny");
    return entry_hand(entry, principal, json_deep_copy(request), *channel);
}

static bool has_labels(const json_t *description, const json_t *wanted)
{
    size_t found = 0;

    JSON_EACH (label, wanted)
        JSON_EACH (own, json_object_get(description, "labels"))
            found += json_equal(label, own);
    return found == json_array_size(wanted);
}

static int serve_list(struct manager *manager, const struct principal *principal,
                      const json_t *request, int *channel)
{
    json_auto_t *list = json_array();

    entries_catch_up(manager, principal);
    LIST_EACH (entry, &manager->entries)
        if (entry_is_visible(entry, principal) && entry->phase == PHASE_CLAIMED &&
            entry->description &&
            text_is(entry->id, json_member(request, "sandbox") ?: entry->id) &&
            has_labels(entry->description, json_object_get(request, "labels")))
            NEED(json_object_set_new(entry->description, "state", json_string(entry->state)) == 0 &&
                 json_array_append(list, entry->description) == 0);
    return message_send(*channel, json_pack("{sO}", "sandboxes", list), NULL, 0);
}

int requests_serve(struct manager *manager, const struct principal *principal,
                   const json_t *request, int *channel)
{
    static const struct {
        const char *op;
        enum principal_scope narrowest; /* that may ask it */
        request_server *serve;
    } requests[] = {
        {"claim", SCOPE_ALL, serve_claim},
        {"attach", SCOPE_PORTS, serve_attach},
        {"connect", SCOPE_PUBLIC, serve_connect},
        {"update", SCOPE_ALL, serve_update},
        {"list", SCOPE_PORTS, serve_list},
        {"watch", SCOPE_ALL, watcher_add},
        {"answer", SCOPE_ALL, serve_answer},
        {"tokens", SCOPE_ALL, login_serve_tokens},
        {"pause", SCOPE_ALL, snapshots_pass_on},
        {"resume", SCOPE_ALL, snapshots_pass_on},
        {"snapshot", SCOPE_ALL, snapshots_pass_on},
        {"fork", SCOPE_ALL, snapshots_fork},
        {"snapshots", SCOPE_ALL, snapshots_serve_list},
        {"forget", SCOPE_ALL, snapshots_serve_remove},
    };
    const char *op = json_member(request, "op") ?: "";

    ARRAY_EACH (known, requests)
        if (text_is(op, known->op))
            return principal->scope > known->narrowest
                       ? fail(EPERM, TOKEN_NOT_ENOUGH)
                       : known->serve(manager, principal, request, channel);
    return fail(ENOSYS, "the agent does not know that request");
}

int requests_serve_web(struct manager *manager, const json_t *request, int channel)
{
    const char *op = json_member(request, "op") ?: "";
    SCOPED_FREE char *text = NULL;

    if (text_is(op, "metrics")) {
        entries_catch_up(manager, MANAGER_ITSELF(manager));
        TRY(metrics_render(manager, &text));
    }
    if (text_is(op, "readyz") && !manager->open)
        return fail(EAGAIN, "the sandboxes of the last agent are being adopted");
    if (text_is(op, "readyz") && manager->drain_until)
        return fail(EAGAIN, "the agent is draining");
    /* The metrics port has no authentication, so the cause is only in the agent's log. */
    if (text_is(op, "readyz") && pools_check_ready(manager) < 0)
        return fail(EAGAIN, "a pool that --warm names has yet to make a sandbox");
    return message_send(channel, json_pack("{ss*}", "text", text), NULL, 0);
}
