#include "daemon/http/shapes.h"

#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "base/clock.h"
#include "base/path.h"
#include "daemon/http/calls.h"
#include "daemon/http/replicas.h"
#include "ipc/protocol.h"

/* A label cannot have every name, or an empty value. Such metadata is kept under this, in hex. */
#define LABEL_ENCODED "bailey/hex/"

int refuse_others(const json_t *object, const char *known)
{
    const char *key;
    json_t *value;

    json_object_foreach ((json_t *)object, key, value) {
        bool is_empty = json_is_null(value) || json_is_false(value) ||
                        (json_is_array(value) && !json_array_size(value));

        if (!is_empty && !text_has_word(known, ' ', key))
            return NOT_IMPLEMENTED("%.64s", key);
    }
    return 0;
}

int read_member(const json_t *object, const char *key, json_type type, json_t **out)
{
    static const char *const names[] = {[JSON_OBJECT] = "an object",
                                        [JSON_ARRAY] = "a list",
                                        [JSON_STRING] = "a string",
                                        [JSON_INTEGER] = "a whole number",
                                        [JSON_TRUE] = "true or false"};
    json_t *value = json_object_get(object, key);

    *out = json_is_null(value) ? NULL : value;
    if (*out && (json_is_false(value) ? JSON_TRUE : json_typeof(value)) != type)
        return fail(EINVAL, "%s must be %s", key, names[type]);
    return 0;
}

int read_seconds(const struct visit *visit, const char *key, uint64_t otherwise, uint64_t *out)
{
    uint64_t most = visit->config->lifetime / 1000;
    json_t *given;

    TRY(read_member(visit->body, key, JSON_INTEGER, &given));
    if ((uint64_t)json_integer_value(given) > most)
        return fail(EINVAL, "%s must be from 0 to %zu seconds, the agent's --lifetime", key,
                    (size_t)most);
    *out = MAX((given ? json_count(visit->body, key) : MIN(otherwise, most)) * 1000, 1);
    return 0;
}

int read_variables(const json_t *object, const char *key, json_t **out)
{
    json_auto_t *list = json_array();
    json_t *variables, *value;
    const char *name;

    TRY(read_member(object, key, JSON_OBJECT, &variables));
    json_object_foreach (variables, name, value) {
        if (!*name || strchr(name, '=') || !json_is_string(value))
            return fail(EINVAL, "each of %s has a name without '=', and a string", key);
        NEED(json_array_append_new(list, json_sprintf("%s=%s", name, json_string_value(value))) ==
             0);
    }
    NEED(*out = json_incref(list));
    return 0;
}

int read_path(struct visit *visit, const char *text, const char **out)
{
    if (!text_is_utf8(text))
        return fail(EILSEQ, "a path must be UTF-8");
    if (path_within(text, "~"))
        text += text[1] ? 2 : 1;
    const char *cursor =
        path_join(visit->arena, json_member(visit->sandbox, "home") ?: WORKSPACE, text);
    char *path = cursor ? arena_alloc(visit->arena, strlen(cursor) + 2, 1) : NULL, *end = path;
    NEED(path);
    for (size_t length; (length = path_next(&cursor)); cursor += length) {
        if (length == 2 && text_after(cursor, ".."))
            *(end = strrchr(path, '/') ?: path) = '\0';
        else if (length != 1 || *cursor != '.')
            end += sprintf(end, "/%.*s", (int)length, cursor);
    }
    *out = *path ? path : "/";
    return 0;
}

int64_t read_time(const char *text)
{
    struct tm time = {0}, zone = {0};
    const char *rest = strptime(text ?: "", "%Y-%m-%dT%H:%M:%S", &time);
    int64_t microseconds = 0;

    if (rest && *rest == '.')
        for (int64_t unit = 100000; *++rest >= '0' && *rest <= '9'; unit /= 10)
            microseconds += unit * (*rest - '0');
    if (!rest || !(rest = strptime(rest, "%z", &zone)) || *rest)
        return -1;
    return (timegm(&time) - zone.tm_gmtoff) * 1000000 + microseconds;
}

int64_t time_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)(nanoseconds(now) / 1000);
}

int label_add(json_t *labels, const char *key, const char *value)
{
    NEED(json_array_append_new(labels, json_pack("{ss ss}", "key", key, "value", value)) == 0);
    return 0;
}

static int add_encoded(json_t *labels, const char *key, const char *value)
{
    SCOPED_ARENA arena = {0};
    char *name = arena_alloc(&arena, 2, sizeof(LABEL_ENCODED) + strlen(key));

    NEED(name && (value = arena_printf(&arena, "=%s", value)));
    for (char *end = stpcpy(name, LABEL_ENCODED); *key; key++)
        end += sprintf(end, "%02x", (unsigned char)*key);
    return label_add(labels, name, value);
}

int metadata_to_labels(const json_t *metadata, json_t *labels)
{
    const char *key;
    json_t *item;

    json_object_foreach ((json_t *)metadata, key, item) {
        const char *value = json_string_value(item);

        if (!value)
            return fail(EINVAL, "each value of metadata must be a string");
        bool is_plain = *key && *value && !key[strspn(key, LETTERS_AND_DIGITS "._-/")] &&
                        !text_after(key, "bailey/");
        TRY((is_plain ? label_add : add_encoded)(labels, key, value));
    }
    return 0;
}

static json_t *labels_to_metadata(const json_t *labels)
{
    json_auto_t *metadata = json_object();
    const char *key;
    json_t *value;

    json_object_foreach ((json_t *)labels, key, value) {
        const char *hex = text_after(key, LABEL_ENCODED),
                   *text = text_after(json_string_value(value), "=");
        char name[NAME_MAX + 1] = "";

        for (size_t i = 0; hex && i < MIN(strlen(hex) / 2, NAME_MAX); i++)
            name[i] = (char)strtoul((char[]){hex[2 * i], hex[2 * i + 1], '\0'}, NULL, 16);
        if (hex && text)
            json_object_set_new(metadata, name, json_string(text));
        else if (!text_after(key, "bailey/"))
            json_object_set(metadata, key, value);
    }
    return json_incref(metadata);
}

/*
 * Ports lie below the name by which the client reached the API. With no domain an SDK would make
 * its URLs at E2B's own, so an address gets one that never resolves.
 */
static const char *domain_of(struct visit *visit)
{
    const char *host = http_field(&visit->request, "host") ?: "";
    size_t length =
        *host == '[' ? strcspn(host, "]") + !!strchr(host, ']') : strspn(host, DIGITS ".");

    if (host[strspn(host, LETTERS_AND_DIGITS ".-_:[]")])
        return "invalid";
    if (host[length] && host[length] != ':')
        return text_after(host, "api.") ?: host;
    return text_after(host, "127.") || text_after(host, "[::1]")
               ? arena_printf(visit->arena, "localhost%s", host + length)
               : "invalid";
}

json_t *sandbox_to_json(struct visit *visit, const json_t *sandbox)
{
    json_auto_t *labels = json_of_map(json_object_get(sandbox, "labels"));
    const char *template = json_member(labels, LABEL_TEMPLATE) ?: json_member(sandbox, "policy");
    json_int_t cpus = (json_int_t)(json_count(sandbox, "cpus") + 999) / 1000 ?: visit->config->cpus;

    return json_pack(
        "{ss+ ss ss ss ss ss ss ss ss sI sI sI so s{ss sb}}", "sandboxID",
        json_member(sandbox, "sandbox"), replica_ending(visit), "templateID", template, "alias",
        template, "clientID", "bailey", "envdVersion", ENVD_VERSION, "domain", domain_of(visit),
        "state", sandbox_is_paused(sandbox) ? "paused" : "running", "startedAt",
        json_member(sandbox, "started"), "endAt", json_member(sandbox, "expires"), "cpuCount", cpus,
        "memoryMB", (json_int_t)(json_count(sandbox, "memory") >> 20), "diskSizeMB",
        (json_int_t)(json_count(sandbox, "disk") >> 20), "metadata", labels_to_metadata(labels),
        "lifecycle", "onTimeout", "kill", "autoResume", false);
}

int sandbox_with_tokens(struct visit *visit, const json_t *sandbox, json_t **out)
{
    json_auto_t *json = sandbox_to_json(visit, sandbox);
    json_auto_t *tokens = NULL;

    TRY(agent_call(visit, "GetTokens",
                   json_pack("{ss}", "sandbox", json_member(sandbox, "sandbox")), &tokens));
    NEED(json_object_set(json, "envdAccessToken", json_object_get(tokens, "access")) == 0 &&
         json_object_set(json, "trafficAccessToken", json_object_get(tokens, "traffic")) == 0);
    *out = json_incref(json);
    return 0;
}

json_t *snapshot_to_json(struct visit *visit, const json_t *snapshot)
{
    const char *ending = replica_ending(visit);
    json_t *id = ending ? json_sprintf("%s:%s", json_member(snapshot, "name") ?: "",
                                       *ending ? ending : "default")
                        : NULL;

    return json_pack("{so s[O] ss ss+}", "snapshotID", id, "names", id, "createdAt",
                     json_member(snapshot, "created") ?: "", "sandboxID",
                     json_member(snapshot, "sandbox") ?: "", ending);
}

int snapshot_id_parse(struct visit *visit, const char *id, const char **name, int *replica)
{
    const char *tag = strrchr(id, ':');
    bool is_alone = visit->config->replica == HERE;

    *name = id;
    *replica = HERE;
    if (!tag || (is_alone ? !text_is(tag, ":default")
                          : !text_after(tag, ":r") || !tag[2] || tag[2 + strspn(tag + 2, DIGITS)]))
        return 0;
    NEED(*name = arena_strndup(visit->arena, id, tag - id));
    return is_alone ? 1 : replica_of(visit, tag + 1, replica) ?: 1;
}
