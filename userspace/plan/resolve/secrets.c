/* Gives each secret its placeholder, and keeps the sandbox from where the value lies. */
#include <sha2.h>
#include <sys/random.h>

#include "base/home_path.h"
#include "base/text.h"
#include "netrules/secret_source.h"
#include "plan/resolve/resolver.h"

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

/* A refresh replaces the file, which would end a denial of the file alone. */
static int hide_login(struct resolver *resolver, const char *secret, const char *text)
{
    struct home_path parsed;
    struct location file;

    TRY(resolver_need_home(resolver, "a login's file"));
    TRY(home_path_parse(resolver->arena, text, &parsed));
    const char *path = home_path_on_host(resolver->arena, &parsed, resolver->caller->home);
    NEED(path);
    TRY(resolve_own_path(resolver->arena, &resolver->out, resolver->caller, path, &file));
    const char *folder = path_parent(resolver->arena, file.path);
    NEED(folder);
    if (!resolved_shows(&resolver->out, folder))
        return hide_file(resolver, secret, path);
    TRY(resolver_warn(resolver, arena_printf(resolver->arena,
                                             "%s holds a login, so it is denied inside", folder)));
    return hide_file(resolver, secret, folder);
}

static int protect_source(struct resolver *resolver, const struct secret_rule *secret,
                          const struct secret_source *source)
{
    const char *holder = source->kind == SOURCE_ENV     ? source->what
                         : source->kind == SOURCE_VAULT ? "VAULT_TOKEN"
                                                        : source->login.variable ?: "";

    VEC_EACH (variable, &resolver->policy->variables)
        if (text_is(variable->name, secret->name) ||
            (!variable->value && text_is(variable->name, holder)))
            return fail(EINVAL, "%s sets the variable %s inside as well; remove one of them",
                        variable->origin.label, variable->name);
    if (source->login.file)
        return hide_login(resolver, secret->name, source->login.file);
    if (source->kind == SOURCE_VAULT)
        return hide_file(resolver, secret->name, "~/.vault-token");
    return source->kind == SOURCE_FILE ? hide_file(resolver, secret->name, source->what) : 0;
}

/* Programs store their key, so a lasting home keeps its placeholders. They are worth nothing. */
static int make_placeholder(struct resolver *resolver, const char *name, const char **out)
{
    const char *home = resolver->out.lasting.folder;
    char hash[SHA256_DIGEST_STRING_LENGTH];
    uint8_t random[16];
    struct blob seed = {(const char *)random, sizeof(random)};

    if (home) {
        NEED(seed.data = path_join(resolver->arena, home, name));
        seed.size = strlen(seed.data);
    } else if (getrandom(random, sizeof(random), 0) != sizeof(random)) {
        return fail_errno("cannot get random bytes");
    }
    NEED(*out = arena_printf(resolver->arena, "bailey_%.32s",
                             SHA256Data((const uint8_t *)seed.data, seed.size, hash)));
    return 0;
}

static int add_secret(struct resolver *resolver, const struct secret_rule *secret)
{
    struct secret_source source;
    const char *placeholder = NULL;

    TRY(secret_source_parse(resolver->arena, secret->from, &source));
    TRY(protect_source(resolver, secret, &source));
    TRY(make_placeholder(resolver, secret->name, &placeholder));
    TRY(VEC_PUSH(resolver->arena, &resolver->out.network.placeholders, placeholder));
    /* A program chooses among its credentials by where it finds them. */
    if (source.kind == SOURCE_LOGIN && !login_variable(&source.login))
        return 0;
    return resolver_set(resolver, &resolver->variables, secret->name, placeholder);
}

int resolve_secrets(struct resolver *resolver)
{
    resolver->out.network.home = resolver->out.lasting.folder;
    VEC_EACH (secret, &resolver->policy->secrets) {
        int result = add_secret(resolver, secret);

        if (result < 0)
            return fail_within(result, "secret %s", secret->name);
    }
    return 0;
}
