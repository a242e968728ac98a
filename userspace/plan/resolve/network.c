/* What a sandbox needs for the gateway: its resolver and its CA stores. */
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "plan/resolve/network_variables.h"
#include "plan/resolve/resolver.h"

/* BLY_SYNTHETIC_GATEWAY. With no gateway there is no route to it, so a lookup fails at once. */
#define RESOLV_CONF "nameserver 198.18.0.1\noptions attempts:1 timeout:20\n"

static const char *const pem_stores[] = {"/etc/ssl/certs/ca-certificates.crt",
                                         "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem",
                                         "/etc/ssl/ca-bundle.pem", NULL};
static const char *const java_stores[] = {"/etc/ssl/certs/java/cacerts",
                                          "/etc/pki/ca-trust/extracted/java/cacerts", NULL};

/* Chromium, Chrome and Chrome for Testing read no CA bundle, but each file in a folder of policies.
 */
static const char *const browser_policies[] = {
    "/etc/chromium/policies/managed/bailey.json",
    "/etc/opt/chrome/policies/managed/bailey.json",
    "/etc/opt/chrome_for_testing/policies/managed/bailey.json",
};

/* A made-up file that takes the place of the host's, where that is visible. */
static int add_file(struct resolver *resolver, const char *label, struct path_rule file)
{
    int rule = resolver_derive(resolver, RULE_PRIVATE, label, file.path);

    TRY(rule);
    file.type = S_IFREG;
    file.place = PLACE_FILE;
    file.rule = rule;
    file.effects = file.effects ?: resolver_own_file_effects(resolver, file.path);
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
    struct path_rule file = {.content = "", .late = true, .store = store};

    TRY(find_store(resolver, candidates, resolver->image->root, out));
    /* A package may write the system's anew, so the variables name another. */
    if (*out && resolver->image->writable) {
        file.path = TAKE(*out);
        TRY(add_file(resolver, "baseline:trust", file));
    }
    if (!*out || !(resolver->image->root || resolved_shows(&resolver->out, *out)))
        *out = resolved_shows(&resolver->out, otherwise) ? NULL : otherwise;
    file.path = *out;
    return *out ? add_file(resolver, "baseline:trust", file) : 0;
}

static int show_entry_again(struct resolver *resolver, DIR *dir, const struct dirent *entry,
                            const char *folder)
{
    struct path_rule rule = {.path = path_join(resolver->arena, folder, entry->d_name),
                             .type = dir_entry_type(dir, entry),
                             .place = PLACE_SYSTEM};
    char target[PATH_MAX];

    NEED(rule.path);
    if (S_ISLNK(rule.type)) {
        ssize_t length = readlinkat(dirfd(dir), entry->d_name, target, sizeof(target));

        if (length < 0)
            return fail_errno("cannot read the symlink %s", rule.path);
        NEED(rule.content = arena_strndup(resolver->arena, target, length));
        rule.place = PLACE_LINK;
    }
    return resolver_add(resolver, rule);
}

/*
 * No file can be added to a folder of the host's, so one of our own takes its place, and holds its
 * entries with the rights that they had. Returns 1 if the folder is now ours.
 */
static int replace_folder(struct resolver *resolver, const struct location *folder)
{
    /* All of /etc would take hundreds of mounts, and a writable folder must stay the host's. */
    if (text_is(folder->path, "/etc") || resolver_may_change(resolver, folder))
        return 0;
    VEC_EACH (rule, &resolver->out.paths)
        if ((rule->covers || rule->effects & EFFECTS_RESTRICT) && !rule->pattern &&
            text_is(rule->path, folder->path))
            return rule->covers;
    SCOPED_DIR *dir = dir_open(AT_FDCWD, folder->path);
    if (!dir)
        return 0;
    for (const struct dirent *entry; (entry = dir_next(dir));)
        TRY(show_entry_again(resolver, dir, entry, folder->path));
    TRY(resolver_add(resolver, (struct path_rule){.path = folder->path,
                                                  .type = S_IFDIR,
                                                  .place = PLACE_SHELL,
                                                  .covers = true}));
    return 1;
}

/* Returns 1 if a new file can be put at `path`, where no symlink or other file is in the way. */
static int make_room(struct resolver *resolver, const char *path)
{
    bool of_host = resolved_shows(&resolver->out, path);
    struct location above = {.path = path};

    if (!of_host && !resolver->image->root)
        return 1;
    do {
        const char *parent = path_parent(resolver->arena, above.path);

        NEED(parent);
        TRY(locate_below(resolver->arena, of_host ? "" : resolver->image->root, parent, &above));
    } while (!above.type && !above.links.count && !above.blocked && !text_is(above.path, "/"));
    if (!S_ISDIR(above.type) || above.links.count)
        return 0;
    return of_host ? replace_folder(resolver, &above) : 1;
}

/* Without it a browser refuses an opened host, which is safe, so a lack of room is no error. */
static int place_browser_policy(struct resolver *resolver, const char *path)
{
    struct path_rule file = {.path = path, .content = "", .late = true, .store = STORE_CHROMIUM};
    int room = make_room(resolver, path);

    return room > 0 ? add_file(resolver, "baseline:trust", file) : room;
}

int resolver_create_file(struct resolver *resolver, const char *path, const char *text)
{
    bool covers = resolved_shows(&resolver->out, path) && S_ISREG(type_at("", path));
    int room = covers ? 1 : make_room(resolver, path);

    if (room == 0)
        return fail(EPERM, "%s cannot be created in a folder of the host's; grant less", path);
    TRY(room);
    return add_file(resolver, "baseline:create",
                    (struct path_rule){.path = path, .content = text, .effects = EFFECTS_READ});
}

static int add_trust(struct resolver *resolver)
{
    struct network_files *files = &resolver->out.network;

    TRY(place_store(resolver, STORE_PEM, pem_stores, "/etc/bailey/ca-certificates.crt",
                    &files->pem_store));
    TRY(place_store(resolver, STORE_JAVA, java_stores, "/etc/bailey/cacerts", &files->java_store));
    ARRAY_EACH (path, browser_policies)
        TRY(place_browser_policy(resolver, *path));
    ARRAY_EACH (name, trust_variables)
        TRY(resolver_set(resolver, &resolver->variables, *name, files->pem_store));
    if (!files->java_store)
        return 0;
    const char *option = arena_printf(resolver->arena, JAVA_STORE_OPTION "%s", files->java_store);
    NEED(option);
    return resolver_set(resolver, &resolver->variables, JAVA_VARIABLE, option);
}

int resolve_network(struct resolver *resolver)
{
    const char *own_store = network_own_store();
    bool opens_tls = egress_opens_tls(resolver->egress) || policy_asks(resolver->policy);
    struct network_files *files = &resolver->out.network;

    TRY(add_file(resolver, "baseline:etc",
                 (struct path_rule){.path = "/etc/resolv.conf", .content = RESOLV_CONF}));
    network_find_proxy(files);
    if (!policy_needs_gateway(resolver->policy))
        return 0;
    if (own_store)
        files->host_store = own_store;
    else if (opens_tls)
        TRY(find_store(resolver, pem_stores, NULL, &files->host_store));
    if (opens_tls && !files->host_store)
        return fail(ENOENT, "this host has no CA store, with which the gateway verifies servers; "
                            "install ca-certificates, or set SSL_CERT_FILE");
    return files->host_store ? add_trust(resolver) : 0;
}
