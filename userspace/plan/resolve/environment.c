/* The variables that a command starts with. */
#include "base/name_index.h"
#include "plan/resolve/resolver.h"

int resolver_set(struct resolver *resolver, strings *list, const char *name, const char *value)
{
    const char *entry = value ? arena_printf(resolver->arena, "%s=%s", name, value) : "";

    NEED(entry);
    return value ? VEC_PUSH(resolver->arena, list, entry) : 0;
}

static int add_entries(struct resolver *resolver, const strings *entries)
{
    VEC_EACH (entry, entries)
        TRY(VEC_PUSH(resolver->arena, &resolver->out.environment, *entry));
    return 0;
}

int resolve_environment(struct resolver *resolver)
{
    strings *all = &resolver->out.environment;

    TRY(resolver_set(resolver, all, "PATH", resolver_search_path(resolver)));
    TRY(resolver_set(resolver, all, "LANG", getenv("LANG")));
    TRY(add_entries(resolver, &resolver->image->variables));
    TRY(resolver_set(resolver, all, "TERM", getenv("TERM")));
    TRY(resolver_set(resolver, all, "HOME", resolver->home));
    TRY(add_entries(resolver, &resolver->variables));
    VEC_EACH (variable, &resolver->policy->variables)
        TRY(resolver_set(resolver, all, variable->name, variable->value ?: getenv(variable->name)));
    return environment_settle(resolver->arena, all);
}
