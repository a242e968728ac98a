/* The two documents that an OCI runtime gives a hook: the container's state and its config.json. */
#include <jansson.h>
#include <limits.h>
#include <sys/capability.h>

#include "base/json.h"
#include "base/text.h"
#include "container/inspect.h"

static int load(struct blob text, size_t flags, json_t **out)
{
    json_error_t error;

    if (text.size == 0)
        return fail(EINVAL, "it is empty");
    *out = json_loadb(text.data, text.size, JSON_REJECT_DUPLICATES | flags, &error);
    if (!*out)
        return fail(EINVAL, "it is not JSON: line %d: %s", error.line, error.text);
    return json_is_object(*out) ? 0 : fail(EINVAL, "it is not a JSON object");
}

static int get_text(struct arena *arena, const json_t *object, const char *key, const char **out)
{
    const char *text = json_member(object, key);

    if (!text || !*text)
        return fail(EINVAL, "it has no text for '%s'", key);
    if (strlen(text) >= PATH_MAX)
        return fail(ENAMETOOLONG, "its '%s' is too long", key);
    NEED(*out = arena_strdup(arena, text));
    return 0;
}

static int get_path(struct arena *arena, const json_t *object, const char *key, const char **out)
{
    TRY(get_text(arena, object, key, out));
    return **out == '/' ? 0 : fail(EINVAL, "its '%s' is not an absolute path", key);
}

int container_parse_state(struct blob text, struct container_info *info)
{
    struct container_info parsed = *info;
    json_auto_t *state = NULL;
    const char *status;

    TRY(load(text, 0, &state));
    TRY(get_text(info->arena, state, "id", &parsed.id));
    TRY(get_path(info->arena, state, "bundle", &parsed.bundle));
    TRY(get_text(info->arena, state, "status", &status));
    /* Runtimes differ in which of the two they say at this stage. */
    if (!text_is(status, "creating") && !text_is(status, "created"))
        return fail(EINVAL, "the container is %s; make this a createRuntime hook", status);
    json_int_t pid = json_integer_value(json_object_get(state, "pid"));
    if (pid <= 0 || pid > INT_MAX)
        return fail(EINVAL, "it has no process id in 'pid'");
    parsed.pid = (pid_t)pid;
    *info = parsed;
    return 0;
}

const char *oci_variable(const json_t *config, const char *name)
{
    const char *value = NULL;

    JSON_EACH (entry, json_object_get(json_object_get(config, "process"), "env"))
        value = text_after(text_after(json_string_value(entry) ?: "", name) ?: "", "=") ?: value;
    return value;
}

static const json_t *last_with(const json_t *list, const char *key, const char *value)
{
    const json_t *found = NULL;

    JSON_EACH (item, list)
        if (text_is(json_member(item, key) ?: "", value))
            found = item;
    return found;
}

const json_t *oci_namespace(const json_t *config, const char *type)
{
    return last_with(json_object_get(json_object_get(config, "linux"), "namespaces"), "type", type);
}

const char *oci_mount_source(const json_t *config, const char *destination)
{
    return json_member(last_with(json_object_get(config, "mounts"), "destination", destination),
                       "source");
}

/* Joins all sets, since a setuid program gains the bounding set. Without sets runc drops none. */
static uint64_t get_capabilities(json_t *sets)
{
    uint64_t all = json_is_object(sets) ? 0 : UINT64_MAX;
    const char *set;
    json_t *names;

    json_object_foreach (sets, set, names) {
        JSON_EACH (item, names) {
            const char *name = json_string_value(item);
            cap_value_t number;

            if (name && cap_from_name(name, &number) == 0 && number >= 0 && number < 64)
                all |= 1ULL << number;
        }
    }
    return all;
}

int container_read_config(const json_t *config, struct container_info *info)
{
    const json_t *process = json_object_get(config, "process");
    const char *path = oci_variable(config, "PATH"), *home = oci_variable(config, "HOME");
    struct container_info parsed = *info;

    TRY(get_text(info->arena, json_object_get(config, "root"), "path", &parsed.rootfs));
    parsed.capabilities = get_capabilities(json_object_get(process, "capabilities"));
    parsed.cwd = "/";
    if (process)
        TRY(get_path(info->arena, process, "cwd", &parsed.cwd));
    NEED(!path || (parsed.search_path = arena_strdup(info->arena, path)));
    NEED(!home || (parsed.home = arena_strdup(info->arena, home)));
    *info = parsed;
    return 0;
}

int container_parse_config(struct blob text, struct container_info *info)
{
    json_auto_t *config = NULL;

    /* Limits are unsigned 64-bit numbers, which jansson's integers cannot hold. None is read. */
    TRY(load(text, JSON_DECODE_INT_AS_REAL, &config));
    return container_read_config(config, info);
}
