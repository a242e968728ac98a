/* The variables that a command starts with. */
#include <sys/param.h>
#include <unistd.h>

#include "base/name_index.h"
#include "base/text.h"
#include "plan/resolve/resolver.h"

#define LOCALE_VARIABLES                                                                           \
    "LANG LANGUAGE TZ LC_ALL LC_ADDRESS LC_COLLATE LC_CTYPE LC_IDENTIFICATION LC_MEASUREMENT "     \
    "LC_MESSAGES LC_MONETARY LC_NAME LC_NUMERIC LC_PAPER LC_TELEPHONE LC_TIME"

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

/* Whether it says where a granted toolchain is, as JAVA_HOME does. The sandbox knows that path
 * anyway. */
static bool names_toolchain(const struct resolver *resolver, const char *name, const char *value)
{
    struct location root;

    if (!text_ends_with(name, "ROOT") && !text_ends_with(name, "_HOME") &&
        !text_ends_with(name, "_PREFIX") && !text_is(name, "VIRTUAL_ENV"))
        return false;
    if (*value != '/' || resolver->image->root || locate(resolver->arena, value, NULL, &root) < 0)
        return false;
    if (policy_value(resolver->policy, SETTING_PROJECT) && !text_after(name, "XDG_") && root.type &&
        resolver_runs(resolver, root.path))
        return true;
    return strings_have(&resolver->toolchains, root.path);
}

static int add_callers(struct resolver *resolver)
{
    strings *all = &resolver->out.environment;

    for (char **entry = environ; *entry; entry++) {
        const char *name = arena_strndup(resolver->arena, *entry, strcspn(*entry, "="));

        NEED(name);
        const char *value = text_after(*entry + strlen(name), "=");
        /* ssh passes on any name that starts with LC_, so people put other things there too. */
        if (value &&
            (text_has_word(LOCALE_VARIABLES, ' ', name) || names_toolchain(resolver, name, value)))
            TRY(resolver_set(resolver, all, name, value));
        else if (text_has_word("USER LOGNAME", ' ', name))
            TRY(resolver_set(resolver, all, name, resolver_user_name(resolver)));
    }
    return 0;
}

/* For the runtimes that count the host's CPUs and read no cgroup. */
static int add_cpu_count(struct resolver *resolver)
{
    static const char *const names[] = {"GOMAXPROCS", "OMP_NUM_THREADS", "PYTHON_CPU_COUNT"};
    uint64_t cpus = howmany(policy_value(resolver->policy, SETTING_CPUS), 1000);
    char count[24];

    if (!cpus || cpus >= (uint64_t)sysconf(_SC_NPROCESSORS_ONLN))
        return 0;
    snprintf(count, sizeof(count), "%u", (unsigned)cpus);
    ARRAY_EACH (name, names)
        TRY(resolver_set(resolver, &resolver->out.environment, *name, count));
    return 0;
}

int resolve_environment(struct resolver *resolver)
{
    strings *all = &resolver->out.environment;
    const char *path = resolver_search_path(resolver);

    if (resolver->out.shadowed.count)
        NEED(path = arena_printf(resolver->arena, SHADOWED_FOLDER ":%s", path));
    TRY(resolver_set(resolver, all, "PATH", path));
    TRY(add_callers(resolver));
    TRY(add_cpu_count(resolver));
    TRY(add_entries(resolver, &resolver->image->variables));
    TRY(resolver_set(resolver, all, "TERM", getenv("TERM")));
    TRY(resolver_set(resolver, all, "HOME", resolver->home));
    TRY(add_entries(resolver, &resolver->variables));
    VEC_EACH (variable, &resolver->policy->variables)
        TRY(resolver_set(resolver, all, variable->name, variable->value ?: getenv(variable->name)));
    return environment_settle(resolver->arena, all);
}
