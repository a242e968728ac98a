#include "agent/node/spec.h"

#include "base/packet.h"
#include "base/text.h"

json_t *spec_load(struct blob text)
{
    json_error_t error;
    json_t *json = json_loadb(text.data, text.size, JSON_DECODE_INT_AS_REAL, &error);

    if (!json)
        error_set(0, "it is not JSON: line %d: %s", error.line, error.text);
    return json;
}

const char *spec_annotation(const json_t *config, const char *key)
{
    return json_member(json_object_get(config, "annotations"), key);
}

const char *spec_variable(const json_t *config, const char *name)
{
    const char *value = NULL;

    JSON_EACH (entry, json_object_get(json_object_get(config, "process"), "env"))
        value = text_after(text_after(json_string_value(entry) ?: "", name) ?: "", "=") ?: value;
    return value;
}

static const char *last_with(const json_t *list, const char *key, const char *value,
                             const char *wanted)
{
    const char *found = NULL;

    JSON_EACH (item, list)
        if (text_is(json_member(item, key) ?: "", value))
            found = json_member(item, wanted);
    return found;
}

const char *spec_network_path(const json_t *config)
{
    return last_with(json_object_get(json_object_get(config, "linux"), "namespaces"), "type",
                     "network", "path");
}

const char *spec_mount_source(const json_t *config, const char *destination)
{
    return last_with(json_object_get(config, "mounts"), "destination", destination, "source");
}
