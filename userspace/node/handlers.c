#include "node/handlers.h"

#include "base/path.h"
#include "base/text.h"
#include "ipc/message.h"

/* The shims that run an OCI runtime, which calls the hook and heeds it. */
#define KNOWN_TYPES                                                                                \
    "io.containerd.runc.v2 io.containerd.runc.v1 io.containerd.runtime.v1.linux "                  \
    "io.containerd.runsc.v1"

/* runc's shim can run one of these as well. */
static bool names_virtual_machine(const char *name)
{
    static const char *const words[] = {"kata", "firecracker", "krun"};

    ARRAY_EACH (word, words)
        if (strcasestr(name, *word))
            return true;
    return false;
}

static json_t *judge(const char *name, const json_t *runtime, const char *trusted)
{
    const char *type = json_member(runtime, "runtimeType") ?: "";
    const char *program = json_member(json_object_get(runtime, "options"), "BinaryName") ?: "";

    if (*name && text_has_word(trusted, ',', name))
        return json_null();
    if (names_virtual_machine(name) || names_virtual_machine(type) ||
        names_virtual_machine(path_name(program)))
        return json_sprintf(
            "its runtime handler '%s' starts a virtual machine, in which no rule would hold", name);
    if (runtime && !text_has_word(KNOWN_TYPES, ' ', type))
        return json_sprintf("its runtime handler '%s' is %s, and not runc, crun or runsc; if that "
                            "heeds OCI hooks, list it in the chart's runtimeHandlers",
                            name, type);
    return json_null();
}

json_t *handlers_judge(const json_t *containerd, const char *trusted)
{
    const json_t *settings = json_object_get(containerd, "containerd");
    json_auto_t *judged = json_object();
    const char *name;
    json_t *runtime;

    json_object_foreach (json_object_get(settings, "runtimes"), name, runtime)
        if (json_object_set_new(judged, name, judge(name, runtime, trusted)) < 0)
            return NULL;
    json_t *usual = json_object_get(judged, json_member(settings, "defaultRuntimeName") ?: "");
    return usual && json_object_set(judged, "", usual) < 0 ? NULL : json_incref(judged);
}

int handler_check(const json_t *judged, const char *handler)
{
    json_auto_t *cause = json_incref(json_object_get(judged, handler)) ?: judge(handler, NULL, "");

    NEED(cause);
    return json_is_null(cause) ? 0 : fail(ENOTSUP, "%s", json_string_value(cause));
}
