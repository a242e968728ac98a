/* What a sandbox needs for the gateway: its resolver, its CA stores and its placeholders. */
#include <sys/random.h>
#include <sys/stat.h>

#include "base/text.h"
#include "netrules/secret_source.h"
#include "plan/resolve/network_variables.h"
#include "plan/resolve/resolver.h"

/* BLY_SYNTHETIC_GATEWAY. With no gateway there is no route to it, so a lookup fails at once. */
#define RESOLV_CONF "nameserver 198.18.0.1\noptions attempts:1 timeout:20\n"

static const char *const pem_stores[] = {"/etc/ssl/certs/ca-certificates.crt",
                                         "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem",
                                         "/etc/ssl/ca-bundle.pem", NULL};
static const char *const java_stores[] = {"/etc/ssl/certs/java/cacerts",
                                          "/etc/pki/ca-trust/extracted/java/cacerts", NULL};

/* A made-up file that takes the place of the host's, where that is visible. */
static int add_file(struct resolver *resolver, const char *label, struct path_rule file)
{
    int rule = resolver_derive(resolver, RULE_PRIVATE, label, file.path);

    TRY(rule);
    file.type = S_IFREG;
    file.place = PLACE_FILE;
    file.rule = rule;
    file.effects = EFFECTS_READ;
    return resolver_add(resolver, file);
}

/* Looks below `root`, or with null on the host. Leaves null if there is none. */
static int find_store(struct resolver *resolver, const char *const *candidates, const char *root,
                      const char **out)
{
    for (; *candidates && !*out; candidates++) {
        struct location location;

        TRY(locate_below(resolver->arena, root ?: "", *candidates, &location));
        if (S_ISREG(location.type))
            *out = location.path;
    }
    return 0;
}

/* The sandbox's store covers the system's, so that a program finds it with no variable too. */
static int place_store(struct resolver *resolver, enum store store, const char *const *candidates,
                       const char *otherwise, const char **out)
{
    TRY(find_store(resolver, candidates, resolver->image->root, out));
    if (!*out || !(resolver->image->root || resolved_shows(&resolver->out, *out)))
        *out = resolved_shows(&resolver->out, otherwise) ? NULL : otherwise;
    struct path_rule file = {.path = *out, .content = "", .late = true, .store = store};
    return *out ? add_file(resolver, "baseline:trust", file) : 0;
}

static int add_trust(struct resolver *resolver)
{
    struct network_files *files = &resolver->out.network;

    TRY(place_store(resolver, STORE_PEM, pem_stores, "/etc/bailey/ca-certificates.crt",
                    &files->pem_store));
    TRY(place_store(resolver, STORE_JAVA, java_stores, "/etc/bailey/cacerts", &files->java_store));
    ARRAY_EACH (name, trust_variables)
        TRY(resolver_set(resolver, &resolver->variables, *name, files->pem_store));
    if (!files->java_store)
        return 0;
    const char *option = arena_printf(resolver->arena, JAVA_STORE_OPTION "%s", files->java_store);
    NEED(option);
    return resolver_set(resolver, &resolver->variables, JAVA_VARIABLE, option);
}

/* Whether the host could put a new file in the sandbox's view by changing one of these symlinks. */
static int shows_a_link(struct resolver *resolver, const struct location *location)
{
    VEC_EACH (link, &location->links) {
        struct location target;

        TRY(locate(resolver->arena, link->path, NULL, &target));
        if (resolved_shows(&resolver->out, link->path) ||
            resolved_shows(&resolver->out, target.path))
            return true;
    }
    return false;
}

/* Even where a grant covers the file that holds a secret, the sandbox must not read it. */
static int hide_file(struct resolver *resolver, const char *secret, const char *text)
{
    const char *path = absolute_path(resolver->arena, resolver->caller, text);
    struct gap gap = {.secret = secret};
    struct location location;
    int rule = 0, linked;

    NEED(path);
    TRY(resolve_own_path(resolver->arena, &resolver->out, resolver->caller, path, &location));
    TRY(linked = shows_a_link(resolver, &location));
    if (resolved_shows(&resolver->out, location.path)) {
        TRY(rule = resolver_derive(resolver, RULE_DENY, "baseline:secret-file", text));
        TRY(resolver_restrict(resolver, &location, BLY_DENY, rule));
    } else if (!linked) {
        return 0;
    }
    gap.rule = rule;
    gap.without_lsm = !linked;
    NEED(gap.limit = arena_printf(
             resolver->arena, "%s can be read once the host replaces %s; keep it out of the grants",
             text, linked ? "a symlink that leads to it" : "it, as there is no BPF-LSM"));
    return VEC_PUSH(resolver->arena, &resolver->out.gaps, gap);
}

static int protect_source(struct resolver *resolver, const struct secret_rule *secret)
{
    struct secret_source source;

    TRY(secret_source_parse(secret->from, &source));
    const char *holder = source.kind == SOURCE_ENV     ? source.what
                         : source.kind == SOURCE_VAULT ? "VAULT_TOKEN"
                                                       : "";
    VEC_EACH (variable, &resolver->policy->variables)
        if (text_is(variable->name, secret->name) ||
            (!variable->value && text_is(variable->name, holder)))
            return fail(EINVAL, "%s sets the variable %s inside as well; remove one of them",
                        variable->origin.label, variable->name);
    if (source.kind == SOURCE_VAULT)
        return hide_file(resolver, secret->name, "~/.vault-token");
    return source.kind == SOURCE_FILE ? hide_file(resolver, secret->name, source.what) : 0;
}

static int add_secret(struct resolver *resolver, const struct secret_rule *secret)
{
    unsigned long long random[2];
    int result = protect_source(resolver, secret);

    if (result < 0)
        return fail_within(result, "secret %s", secret->name);
    if (getrandom(random, sizeof(random), 0) != sizeof(random))
        return fail_errno("cannot get random bytes");
    const char *placeholder =
        arena_printf(resolver->arena, "bailey_%016llx%016llx", random[0], random[1]);
    NEED(placeholder);
    TRY(VEC_PUSH(resolver->arena, &resolver->out.network.placeholders, placeholder));
    return resolver_set(resolver, &resolver->variables, secret->name, placeholder);
}

int resolve_network(struct resolver *resolver, const struct request *request)
{
    const char *own_store = getenv("SSL_CERT_FILE");
    struct network_files *files = &resolver->out.network;

    TRY(add_file(resolver, "baseline:etc",
                 (struct path_rule){.path = "/etc/resolv.conf", .content = RESOLV_CONF}));
    network_find_proxy(files);
    VEC_EACH (secret, &resolver->policy->secrets)
        TRY(add_secret(resolver, secret));
    if (!policy_needs_gateway(resolver->policy))
        return 0;
    if (own_store && *own_store)
        files->host_store = own_store;
    else if (request->opens_tls)
        TRY(find_store(resolver, pem_stores, NULL, &files->host_store));
    if (request->opens_tls && !files->host_store)
        return fail(ENOENT, "this host has no CA store, with which the gateway verifies servers; "
                            "install ca-certificates, or set SSL_CERT_FILE");
    return files->host_store ? add_trust(resolver) : 0;
}
