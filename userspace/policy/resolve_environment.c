/* The variables that a command starts with. */
#include <string.h>

#include "policy/resolver.h"

/* A later value for a name replaces an earlier one. */
static int set_variable(struct resolver *resolver, const char *name, const char *value)
{
    strings *environment = &resolver->out.environment;
    const char *entry = value ? arena_printf(resolver->arena, "%s=%s", name, value) : "";

    NEED(entry);
    if (!value)
        return 0;
    VEC_EACH (old, environment) {
        if (strncmp(*old, entry, strlen(name) + 1) == 0) {
            *old = entry;
            return 0;
        }
    }
    return VEC_PUSH(resolver->arena, environment, entry);
}

static int set_entries(struct resolver *resolver, const strings *entries)
{
    VEC_EACH (entry, entries) {
        size_t length = strcspn(*entry, "=");
        const char *name = arena_strndup(resolver->arena, *entry, length);

        NEED(name);
        TRY(set_variable(resolver, name, *entry + length + 1));
    }
    return 0;
}

int resolve_environment(struct resolver *resolver)
{
    TRY(set_variable(resolver, "PATH", resolver_search_path(resolver)));
    TRY(set_variable(resolver, "LANG", getenv("LANG")));
    TRY(set_entries(resolver, &resolver->image->variables));
    TRY(set_variable(resolver, "TERM", getenv("TERM")));
    TRY(set_variable(resolver, "HOME", resolver->home));
    TRY(set_entries(resolver, &resolver->variables));
    VEC_EACH (variable, &resolver->policy->variables)
        TRY(set_variable(resolver, variable->name,
                         variable->value ? variable->value : getenv(variable->name)));
    return 0;
}
