#include "gateway/cluster.h"

#include "base/text.h"

bool cluster_has(const struct gateway *gateway, const char *name)
{
    if (!gateway->cluster || !text_ends_with(name, gateway->cluster))
        return false;
    size_t before = strlen(name) - strlen(gateway->cluster);
    return before > 0 && name[before - 1] == '.';
}

/* The search domains are DOMAIN, svc.DOMAIN and NAMESPACE.svc.DOMAIN. */
static bool is_search_domain(const struct gateway *gateway, const char *rest)
{
    const char *service = text_after(rest, "svc.") ?: text_after(strchrnul(rest, '.'), ".svc.");

    return text_is(rest, gateway->cluster) || (service && text_is(service, gateway->cluster));
}

bool cluster_means(const struct gateway *gateway, const char *given, const char *name)
{
    const char *rest = *given ? text_after(name, given) : NULL;

    if (!rest || !*rest)
        return rest;
    return *rest == '.' && gateway->cluster && is_search_domain(gateway, rest + 1);
}

bool cluster_is_searching(const struct gateway *gateway, const char *name)
{
    char start[HOST_NAME_SIZE];

    for (const char *dot = name; gateway->cluster && (dot = strchr(dot, '.')); dot++) {
        snprintf(start, sizeof(start), "%.*s", (int)(dot - name), name);
        if (is_search_domain(gateway, dot + 1) &&
            egress_decide_lookup(&gateway->egress, start).allowed)
            return true;
    }
    return false;
}
