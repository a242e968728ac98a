#include "supervisor/settings.h"

#include "ipc/protocol.h"
#include "sandbox/update.h"
#include "supervisor/ports.h"

#define LABELS_MAX 64
#define LABEL_NAME_MAX 128
#define LABEL_VALUE_MAX 1024

static int join_labels(json_t *labels, const json_t *list)
{
    JSON_EACH (label, list) {
        const char *name = json_member(label, "key") ?: "",
                   *value = json_member(label, "value") ?: "";

        if (!*name || strlen(name) > LABEL_NAME_MAX ||
            name[strspn(name, LETTERS_AND_DIGITS "._-/")])
            return fail(
                EINVAL,
                "a label's name has up to %d letters, digits and ._-/, which '%.*s' has not",
                LABEL_NAME_MAX, LABEL_NAME_MAX, name);
        if (strlen(value) > LABEL_VALUE_MAX)
            return fail(E2BIG, "the label %s has more than %d bytes", name, LABEL_VALUE_MAX);
        if (*value)
            NEED(json_object_set_new(labels, name, json_string(value)) == 0);
        else
            json_object_del(labels, name);
    }
    return json_object_size(labels) > LABELS_MAX
               ? fail(E2BIG, "a sandbox may have %d labels", LABELS_MAX)
               : 0;
}

static int read_deadline(const struct supervisor *supervisor, const json_t *request,
                         uint64_t *deadline)
{
    uint64_t lifetime = json_count(request, "lifetime_ms"),
             most = json_count(request, "lifetime_max_ms");

    if (lifetime > LIFETIME_MAX)
        return fail(EINVAL, "a lifetime may be a year at most");
    *deadline = lifetime ? clock_milliseconds() + lifetime : supervisor->deadline;
    if (lifetime && most && *deadline > supervisor->claimed_at + most)
        return fail(EPERM,
                    "only root may keep a sandbox for more than the agent's lifetime of %llu s, "
                    "counted from its start",
                    (unsigned long long)most / 1000);
    return 0;
}

static int publish(struct supervisor *supervisor, const json_t *list)
{
    JSON_EACH (text, list) {
        struct publication publication = {.label = arena_printf(supervisor->sandbox.plan->arena,
                                                                "--publish %.16s",
                                                                json_string_value(text) ?: "")};

        NEED(publication.label);
        TRY(publication_parse(json_string_value(text) ?: "", &publication));
        TRY(ports_publish(supervisor, &publication));
    }
    return json_array_size(list) ? sandbox_need_gateway(&supervisor->sandbox) : 0;
}

int supervisor_update(struct supervisor *supervisor, const json_t *request)
{
    const json_t *add = json_object_get(request, "add"),
                 *policy = json_object_get(request, "policy");
    const json_t *lines = add ?: json_object_get(request, "lines");
    json_auto_t *labels = json_copy(supervisor->labels);
    size_t ports = supervisor->port_count;
    uint64_t deadline;

    NEED(labels);
    TRY(join_labels(labels, json_object_get(request, "labels")));
    TRY(read_deadline(supervisor, request, &deadline));
    int result = publish(supervisor, json_object_get(request, "publish"));
    if (result == 0 && (lines || policy))
        result =
            sandbox_update(&supervisor->sandbox, lines ?: json_object_get(policy, "rules"), add);
    if (result < 0) {
        ports_withdraw(supervisor, ports);
        return result;
    }
    json_decref(supervisor->labels);
    supervisor->labels = json_incref(labels);
    supervisor->deadline = deadline;
    return 0;
}
