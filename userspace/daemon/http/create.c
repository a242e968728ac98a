/* Making sandboxes: from a template with the request's network settings, and as forks. */
#include <string.h>

#include "base/event.h"
#include "daemon/http/calls.h"
#include "daemon/http/replicas.h"
#include "daemon/http/shapes.h"
#include "ipc/protocol.h"
#include "netrules/secret_source.h"

#define FORKS_MAX 20
#define ALL_TRAFFIC "0.0.0.0/0"

static int add_rule(json_t *policy, json_t *rule)
{
    NEED(json_array_append_new(json_object_get(policy, "rules"), rule) == 0);
    return 0;
}

static int read_list(const json_t *network, const char *key, json_t **out)
{
    TRY(read_member(network, key, JSON_ARRAY, out));
    JSON_EACH (item, *out)
        if (!json_is_string(item))
            return fail(EINVAL, "each of %s must be a string", key);
    return 0;
}

/* In E2B's protocol an allow beats a deny, so to deny everything is to keep only what is allowed.
 */
static int read_egress(const json_t *body, const json_t *network, json_t *policy)
{
    json_auto_t *kept = json_array();
    json_t *allowed, *denied, *is_online;

    TRY(read_member(body, "allow_internet_access", JSON_TRUE, &is_online));
    TRY(read_list(network, "allowOut", &allowed));
    TRY(read_list(network, "denyOut", &denied));
    bool keeps_only = json_is_false(is_online) || json_array_size(allowed), keeps_all = false;
    JSON_EACH (item, allowed) {
        keeps_all |= text_is(json_string_value(item), ALL_TRAFFIC);
        NEED(json_array_append(kept, item) == 0);
    }
    JSON_EACH (item, denied) {
        if (text_is(json_string_value(item), ALL_TRAFFIC))
            keeps_only = true;
        else
            TRY(add_rule(policy, json_pack("{ss sO ss}", "key", "net.deny", "value", item, "origin",
                                           "denyOut")));
    }
    if (keeps_only && !keeps_all)
        NEED(json_object_set_new(policy, "net_only", json_pack("{sO}", "destinations", kept)) == 0);
    return 0;
}

/* A header that is to be set on the way out is a secret that the caller lends. */
static int lend_headers(struct visit *visit, const char *host, const json_t *rule, json_t *request)
{
    json_t *lent = json_object_get(request, "lent"), *transform, *headers, *value;
    const char *header;

    TRY(refuse_others(rule, "transform"));
    TRY(read_member(rule, "transform", JSON_OBJECT, &transform));
    TRY(refuse_others(transform, "headers"));
    TRY(read_member(transform, "headers", JSON_OBJECT, &headers));
    json_object_foreach (headers, header, value) {
        const char *name = arena_printf(visit->arena, "BAILEY_LENT_%zu", json_array_size(lent) + 1);

        NEED(name);
        if (!json_is_string(value) || header[strspn(header, LETTERS_AND_DIGITS "-_.")])
            return fail(EINVAL, "each of headers has a header's name, and a string");
        TRY(label_add(lent, name, json_string_value(value)));
        TRY(add_rule(json_object_get(request, "policy"),
                     json_pack("{ss ss ss+ ss+ ss+ ss}", "key", "secrets", "name", name, "value",
                               host, strchr(host, ':') ? "" : ":443", "source", LENT_PREFIX, name,
                               "header", header, ": {}", "origin", "network.rules")));
    }
    return 0;
}

static int read_network(struct visit *visit, json_t *request)
{
    json_t *network, *rules, *list, *is_public;
    const char *host;

    TRY(read_member(visit->body, "network", JSON_OBJECT, &network));
    TRY(refuse_others(network, "allowOut denyOut rules allowPublicTraffic"));
    TRY(read_egress(visit->body, network, json_object_get(request, "policy")));
    TRY(read_member(network, "rules", JSON_OBJECT, &rules));
    json_object_foreach (rules, host, list) {
        TRY(read_member(rules, host, JSON_ARRAY, &list));
        JSON_EACH (rule, list)
            TRY(lend_headers(visit, host, rule, request));
    }
    TRY(read_member(network, "allowPublicTraffic", JSON_TRUE, &is_public));
    if (json_is_true(is_public) && !visit->may_publish)
        return fail(EPERM, "for allowPublicTraffic the key needs the right public-ports");
    if (!visit->may_publish || json_is_false(is_public))
        return 0;
    return label_add(json_object_get(request, "labels"), LABEL_PUBLIC_PORTS, "yes");
}

static int read_request(struct visit *visit, const char *template, json_t **out)
{
    json_t *metadata, *variables, *resumes;
    uint64_t lifetime;

    TRY(refuse_others(
        visit->body,
        "templateID timeout secure allow_internet_access network metadata envVars autoResume"));
    TRY(read_member(visit->body, "autoResume", JSON_OBJECT, &resumes));
    if (json_flag(resumes, "enabled"))
        return NOT_IMPLEMENTED("autoResume");
    if (http_field(&visit->request, "idempotency-key"))
        return NOT_IMPLEMENTED("Idempotency-Key");
    TRY(read_seconds(visit, "timeout", DEFAULT_TIMEOUT_SECONDS, &lifetime));
    TRY(read_member(visit->body, "metadata", JSON_OBJECT, &metadata));
    TRY(read_variables(visit->body, "envVars", &variables));
    NEED(*out = json_pack("{s{sb s[]} sI so s[] s[]}", "policy", "user_home", true, "rules",
                          "lifetime_ms", (json_int_t)lifetime, "env", variables, "labels", "lent"));
    json_t *labels = json_object_get(*out, "labels");
    TRY(metadata_to_labels(metadata, labels) ?: label_add(labels, LABEL_TEMPLATE, template));
    return read_network(visit, *out);
}

/* `key` may be null. */
static int create_under(struct visit *visit, const json_t *request, const char *policy_name,
                        const char *key, const char *value, json_t **out)
{
    json_auto_t *copy = json_deep_copy(request);
    json_t *policy = json_object_get(copy, "policy");

    NEED(json_object_set_new(policy, "name", json_string(policy_name)) == 0);
    if (key)
        TRY(add_rule(
            policy, json_pack("{ss ss ss}", "key", key, "value", value, "origin", "the template")));
    return agent_call(visit, "Create", json_incref(copy), out);
}

/* It starts under the policy that it was taken under. Returns 1 if there is none of that name. */
static int create_from_snapshot(struct visit *visit, const json_t *request, const char *name,
                                json_t **out)
{
    json_auto_t *answer = NULL;

    TRY(agent_call(visit, "ListSnapshots", json_object(), &answer));
    JSON_EACH (snapshot, json_object_get(answer, "snapshots"))
        if (text_is(json_member(snapshot, "name") ?: "", name))
            return create_under(visit, request, json_member(snapshot, "policy") ?: "", "snapshot",
                                name, out);
    return 1;
}

static int create_from(struct visit *visit, const json_t *request, const char *name,
                       bool is_snapshot, json_t **out)
{
    int result;

    if (!is_snapshot && !name[strspn(name, LETTERS_AND_DIGITS "-_")] &&
        strlen(name) < API_POLICY_NAME_SIZE) {
        result = create_under(visit, request, name, NULL, NULL, out);
        if (result != -ENOENT || !text_after(error_message(), API_NO_POLICY))
            return result;
        if (text_has_word(DEFAULT_TEMPLATES, ',', name))
            return create_under(visit, request, "", NULL, NULL, out);
    }
    /* Among replicas a bare name could be that of an older snapshot on this one. */
    if ((is_snapshot || visit->config->replica == HERE) &&
        (result = create_from_snapshot(visit, request, name, out)) != 1)
        return result;
    if (is_snapshot)
        return fail(ENOENT, "you have no snapshot %s", name);
    result = create_under(visit, request, "", "image", name, out);
    if (result == -EPERM || result == -ENOENT || result == -EINVAL)
        return fail_within(-ENOENT,
                           "%s is no installed policy and no snapshot of yours; as an image", name);
    return result;
}

static bool is_busy(int status)
{
    return status == http_status_of(-EDQUOT) || status == http_status_of(-ENOTCONN);
}

/* `result` is why this replica makes none. It stands if no other has room either. */
static int create_elsewhere(struct visit *visit, int result)
{
    const char *why = arena_strdup(visit->arena, error_message());

    NEED(why);
    for (int index = 0; index < replicas_others(visit); index++) {
        struct replica_answer answer;
        int asked = replica_ask(visit, replica_after(visit, index), &answer);

        if (asked == -NOT_RUNNING)
            continue;
        TRY(asked);
        if (!is_busy(answer.status))
            return respond_json(visit, answer.status, "", answer.json);
        json_decref(answer.json);
    }
    return fail(-result, "%s", why);
}

int serve_new_sandbox(struct visit *visit)
{
    const char *template = json_member(visit->body, "templateID"), *name;
    json_auto_t *request = NULL;
    json_auto_t *sandbox = NULL;
    struct replica_answer answer;
    int replica, is_snapshot;

    if (!template || !*template)
        return fail(EINVAL, "templateID must name a template");
    TRY(is_snapshot = snapshot_id_parse(visit, template, &name, &replica));
    if (replica != HERE)
        return replica_ask(visit, replica, &answer)
                   ?: respond_json(visit, answer.status, "", answer.json);
    TRY(read_request(visit, template, &request));
    int result = create_from(visit, request, name, is_snapshot, &sandbox);
    if (result < 0)
        return is_busy(http_status_of(result)) && !is_snapshot ? create_elsewhere(visit, result)
                                                               : result;
    return sandbox_with_tokens(visit, sandbox, &answer.json)
               ?: respond_json(visit, 201, "", answer.json);
}

static json_t *fork_once(struct visit *visit, uint64_t lifetime)
{
    json_auto_t *sandbox = NULL;
    json_t *made = NULL;
    int result = agent_ask(visit, "Fork",
                           json_pack("{sI sO*}", "lifetime_ms", (json_int_t)lifetime, "labels",
                                     json_object_get(visit->sandbox, "labels")),
                           &sandbox)
                     ?: sandbox_with_tokens(visit, sandbox, &made);

    if (result < 0)
        return json_pack("{s{si so}}", "error", "code", http_status_of(result), "message",
                         json_utf8(error_message()));
    return json_pack("{so}", "sandbox", made);
}

int serve_fork(struct visit *visit)
{
    json_auto_t *forks = json_array();
    uint64_t lifetime;
    json_t *given;

    TRY(refuse_others(visit->body, "timeout count"));
    TRY(read_seconds(visit, "timeout", DEFAULT_TIMEOUT_SECONDS, &lifetime));
    TRY(read_member(visit->body, "count", JSON_INTEGER, &given));
    json_int_t count = given ? json_integer_value(given) : 1;
    if (count < 1 || count > FORKS_MAX)
        return fail(EINVAL, "count must be from 1 to %d", FORKS_MAX);
    TRY(agent_describe(visit));
    while (count-- > 0)
        NEED(json_array_append_new(forks, fork_once(visit, lifetime)) == 0);
    return respond_json(visit, 201, "", json_incref(forks));
}

int serve_network(struct visit *visit)
{
    json_auto_t *policy = json_pack("{s[]}", "rules");

    NEED(policy);
    if (json_object_size(json_object_get(visit->body, "rules")))
        return NOT_IMPLEMENTED("new rules for headers, in a sandbox that is running");
    TRY(refuse_others(visit->body, "allowOut denyOut allow_internet_access rules"));
    TRY(read_egress(visit->body, visit->body, policy));
    TRY(agent_ask(visit, "Update", json_pack("{sO}", "policy", policy), NULL));
    return respond_empty(visit);
}
