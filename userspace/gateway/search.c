#include "gateway/search.h"

#include <resolv.h>

#include "base/text.h"
#include "gateway/cluster.h"

static int add_domain(struct gateway *gateway, const char *text)
{
    char name[HOST_NAME_SIZE];

    if (!host_name_read(text, strlen(text), name))
        return 0;
    const char *domain = arena_strdup(&gateway->arena, name);
    NEED(domain);
    return VEC_PUSH(&gateway->arena, &gateway->search, domain);
}

/* c-ares gives its list in no way that all of its versions share. */
int search_open(struct gateway *gateway)
{
    struct __res_state state = {0};
    int result = 0;

    if (gateway->cluster)
        return 0;
    if (res_ninit(&state) < 0)
        return fail_errno("cannot read the host's search domains");
    for (char **domain = state.dnsrch; *domain && result == 0; domain++)
        result = add_domain(gateway, *domain);
    res_nclose(&state);
    return result;
}

bool search_complete(const struct gateway *gateway, const char *name, size_t place,
                     char full[HOST_NAME_SIZE])
{
    return snprintf(full, HOST_NAME_SIZE, "%s.%s", name, gateway->search.at[place]) <
           HOST_NAME_SIZE;
}

/* One label, after any that name a service as in _ldap._tcp. No host on the internet is so named.
 */
static bool is_local(const char *name)
{
    while (*name == '_' && strchr(name, '.'))
        name = strchr(name, '.') + 1;
    return !strchr(name, '.');
}

/*
 * A wildcard over a search domain covers every name with that domain after it. If it completed
 * them all, a client could name any site in its handshake to a server that hosts many.
 */
bool search_is_short_for(const struct gateway *gateway, const char *given, const char *full)
{
    const struct egress *egress = &gateway->egress;
    const char *rest = *given ? text_after(full, given) : NULL;

    return rest && *rest == '.' && strings_have(&gateway->search, rest + 1) &&
           (is_local(given) || egress_spells_out(egress, EGRESS_ALLOW, full) ||
            egress_spells_out(egress, EGRESS_SECRET, full)) &&
           !egress_covers(egress, EGRESS_DENY, given) && egress_decide_lookup(egress, full).allowed;
}

bool search_means(const struct gateway *gateway, const char *given, const char *name)
{
    return cluster_means(gateway, given, name) || search_is_short_for(gateway, given, name);
}

/* The names that are then asked for are the user's choice, so they carry no data out. */
bool search_applies(const struct gateway *gateway, const char *name, bool approved)
{
    return (gateway->audits || approved ||
            egress_spells_out(&gateway->egress, EGRESS_ALLOW, name)) &&
           !egress_covers(&gateway->egress, EGRESS_SECRET, name);
}

bool search_is_blocked(const struct gateway *gateway, const char *given, const char *full)
{
    return egress_denies_name(&gateway->egress, full) &&
           (is_local(given) || egress_spells_out(&gateway->egress, EGRESS_DENY, full));
}
