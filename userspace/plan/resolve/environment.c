/* The variables that a command starts with. */
#include "base/name_index.h"
#include "plan/resolve/resolver.h"

static int add_variable(struct resolver *resolver, const char *name, const char *value)
{
    const char *entry = value ? arena_printf(resolver->arena, "%s=%s", name, value) : "";

    NEED(entry);
    return value ? VEC_PUSH(resolver->arena, &resolver->out.environment, entry) : 0;
}

static int add_entries(struct resolver *resolver, const strings *entries)
{
    VEC_EACH (entry, entries)
        TRY(VEC_PUSH(resolver->arena, &resolver->out.environment, *entry));
    return 0;
}

int resolve_environment(struct resolver *resolver)
{
    TRY(add_variable(resolver, "PATH", resolver_search_path(resolver)));
    TRY(add_variable(resolver, "LANG", getenv("LANG")));
    TRY(add_entries(resolver, &resolver->image->variables));
    TRY(add_variable(resolver, "TERM", getenv("TERM")));
    TRY(add_variable(resolver, "HOME", resolver->home));
    TRY(add_entries(resolver, &resolver->variables));
    VEC_EACH (variable, &resolver->policy->variables)
        TRY(add_variable(resolver, variable->name,
                         variable->value ? variable->value : getenv(variable->name)));
    return environment_settle(resolver->arena, &resolver->out.environment);
}
