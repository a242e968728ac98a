#include "author/mirrors.h"

#include <ctype.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "netrules/address.h"
#include "netrules/url.h"
#include "plan/resolve/resolve.h"

#define SETTINGS_BYTES_MAX (1 << 20)
#define BLANKS " \t\r"
#define PIP_SETTINGS                                                                               \
    "global install", "PIP_CONFIG_FILE",                                                           \
        {"/etc/xdg/pip/pip.conf", "/etc/pip.conf", "~/.pip/pip.conf", "@/pip/pip.conf"}, " "

static const struct origin origin = {LAYER_FLAG, "a mirror"};

/* A project's own settings are not among these, since a sandbox could have written them. */
static const struct source {
    const char *preset, *variable, *key;
    const char *sections;  /* divided by spaces; null for a file that has none */
    const char *own_file;  /* the variable that names a file of the user's choice */
    const char *files[4];  /* each beats those before it, and "@" is the folder for settings */
    const char *separator; /* between several URLs */
} sources[] = {
    {"python", "PIP_INDEX_URL", "index-url", PIP_SETTINGS},
    {"python", "PIP_EXTRA_INDEX_URL", "extra-index-url", PIP_SETTINGS},
    {"node",
     "NPM_CONFIG_REGISTRY",
     "registry",
     NULL,
     "NPM_CONFIG_USERCONFIG",
     {"/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc", "~/.npmrc"},
     " "},
    {"go", "GOPROXY", "GOPROXY", NULL, "GOENV", {"@/go/env"}, ","},
};

static char *trim(char *text)
{
    text += strspn(text, BLANKS);
    size_t length = strlen(text);

    while (length && strchr(BLANKS, text[length - 1]))
        text[--length] = '\0';
    if (*text != '"' && *text != '\'')
        return text;
    *strchrnul(text + 1, *text) = '\0';
    return text + 1;
}

static bool is_key(const char *written, const char *key)
{
    for (; *key; written++, key++)
        if (*written != *key && !(*written == '_' && *key == '-'))
            return false;
    return !*written;
}

int settings_lookup(struct arena *arena, const char *text, const char *section, const char *key,
                    const char **out)
{
    char *cursor = arena_strdup(arena, text_after(text, "\ufeff") ?: text);
    bool inside = !section, continues = false;

    NEED(cursor);
    for (char *line; (line = strsep(&cursor, "\n"));) {
        char *start = line + strspn(line, BLANKS), *mark = start + strcspn(start, "=:");

        if (*start == '#' || *start == ';' || !*start)
            continue;
        if (continues && start > line && text_after(mark, "://")) {
            NEED(*out = arena_printf(arena, "%s %s", *out, trim(start)));
            continue;
        }
        continues = false;
        if (*start == '[') {
            *strchrnul(start, ']') = '\0';
            inside = section && text_has_word(section, ' ', trim(start + 1));
        } else if (inside && *mark) {
            *mark = '\0';
            if ((continues = is_key(trim(start), key)))
                *out = trim(mark + 1);
        }
    }
    return 0;
}

static int make_rule(struct arena *arena, const char *base, const char *authority, uint16_t port,
                     bool reads_only, const char **out)
{
    if (host_rule_is(authority)) {
        NEED(*out = reads_only ? arena_printf(arena, "GET,HEAD %s/**", base) : base);
        return host_rule_parse(*out, &(struct host_rule){0});
    }
    bool has_port = strchr(strchr(authority, ']') ?: authority, ':');
    NEED(*out = has_port ? authority : arena_printf(arena, "%s:%u", authority, port));
    return address_rule_parse(*out, true, &(struct address_rule){0});
}

int mirror_parse(struct arena *arena, const char *text, bool reads_only, struct mirror *out)
{
    const char *secure = text_after(text, "https://"),
               *start = secure ?: text_after(text, "http://");

    if (!start)
        return 0;
    /* A password may hold a slash that nobody escaped, so all up to the last @ goes. */
    const char *login = strrchr(start, '@');
    login = login && (login == start || login[-1] != '/') ? login : NULL;
    start = login ? login + 1 : start;
    const char *path = start + strcspn(start, "/?#"), *scheme = secure ? "https" : "http";
    const char *authority = arena_strndup(arena, start, path - start);
    NEED(authority);
    const char *port = text_after(authority, "localhost") ?: text_after(authority, "127.0.0.1") ?: text_after(authority, "[::1]");
    if (port && (!*port || *port == ':'))
        NEED(authority = arena_printf(arena, HOST_LOOPBACK_NAME "%s", port));
    const char *base = arena_printf(arena, "%s://%s", scheme, authority);
    struct mirror mirror = {.had_login = login || strchr(path, '?')};

    NEED(base &&
         (mirror.url = arena_printf(arena, "%s%.*s", base, (int)strcspn(path, "?#"), path)));
    if (make_rule(arena, base, authority, secure ? 443 : 80, reads_only, &mirror.rule) < 0)
        return fail(EINVAL, "its host is not one that a policy can allow");
    *out = mirror;
    return 1;
}

struct mirror_finder {
    struct arena *arena;
    struct policy *policy;
    const struct caller *caller;
    strings *notes;
};

static int note(const struct mirror_finder *finder, const char *text)
{
    NEED(text);
    return strings_have(finder->notes, text) ? 0 : VEC_PUSH(finder->arena, finder->notes, text);
}

/* A file that is missing or unreadable is empty, as it is to the tool. */
static int read_settings(const struct mirror_finder *finder, const char *name, const char **out)
{
    const char *folder =
        *(getenv("XDG_CONFIG_HOME") ?: "") ? getenv("XDG_CONFIG_HOME") : "~/.config";
    const char *path = *name == '@' ? arena_printf(finder->arena, "%s%s", folder, name + 1) : name;
    struct blob text = {"", 0};

    NEED(path && (path = absolute_path(finder->arena, finder->caller, path)));
    SCOPED_FD fd = S_ISREG(type_at("/", path + 1)) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    int result = fd < 0 ? 0 : fd_read_all(finder->arena, fd, SETTINGS_BYTES_MAX, &text);
    *out = text.data;
    return result < 0 ? fail_within(result, "%s", path) : 0;
}

static const char *either_case(const char *name)
{
    char lower[32] = "";

    for (size_t i = 0; name[i] && i < sizeof(lower) - 1; i++)
        lower[i] = (char)tolower((unsigned char)name[i]);
    const char *value = getenv(name) ?: getenv(lower);
    return value && *value ? value : NULL;
}

static int look_up(const struct mirror_finder *finder, const struct source *source,
                   const char **out)
{
    const char *text;

    for (size_t i = 0; i <= COUNT(source->files); i++) {
        const char *file =
            i < COUNT(source->files) ? source->files[i] : either_case(source->own_file);

        if (!file)
            continue;
        TRY(read_settings(finder, file, &text));
        TRY(settings_lookup(finder->arena, text, source->sections, source->key, out));
    }
    *out = either_case(source->variable) ?: *out;
    return 0;
}

/* Returns 1 if it is allowed. */
static int allow(const struct mirror_finder *finder, const char *what, const char *url,
                 bool reads_only, struct mirror *out)
{
    int result = mirror_parse(finder->arena, url, reads_only, out);

    if (result <= 0)
        return result < 0
                   ? fail_within(result, "the mirror in your %s; --offline leaves it out", what)
                   : 0;
    TRY(policy_add_rule(finder->policy, (struct rule){RULE_NET_ALLOW, out->rule, origin}));
    if (out->had_login)
        TRY(note(finder, arena_printf(finder->arena,
                                      "The login for %s is left out. Add it under "
                                      "secrets, with a header.",
                                      out->url)));
    return 1;
}

static int set_variable(const struct mirror_finder *finder, const char *name, const char *value)
{
    return policy_add_variable(finder->policy,
                               (struct variable){name, value, {LAYER_FILE, origin.label}});
}

static int add_source(const struct mirror_finder *finder, const struct source *source)
{
    const char *value = NULL, *joined = NULL;
    struct mirror mirror;

    TRY(look_up(finder, source, &value));
    char *cursor = arena_strdup(finder->arena, value ?: "");
    NEED(cursor);
    for (const char *url; (url = strsep(&cursor, *source->separator == ',' ? ",|" : " \n"));) {
        int allowed = allow(finder, source->key, url, true, &mirror);

        TRY(allowed);
        if (allowed)
            NEED(joined = arena_printf(finder->arena, "%s%s%s", joined ?: "",
                                       joined ? source->separator : "", mirror.url));
    }
    if (!joined)
        return 0;
    TRY(set_variable(finder, source->variable, joined));
    /* Its audit is a POST, which the rule does not allow. */
    if (text_is(source->preset, "node"))
        TRY(set_variable(finder, "NPM_CONFIG_AUDIT", "false"));
    /* pip passes over a plain HTTP index unless it is told to trust it. */
    const char *plain = text_is(source->preset, "python") ? strstr(joined, "http://") : NULL;
    if (plain) {
        NEED(plain = arena_strndup(finder->arena, plain + 7, strcspn(plain + 7, "/ ")));
        TRY(set_variable(finder, "PIP_TRUSTED_HOST", plain));
    }
    return 1;
}

/* cargo takes a mirror only from a file, which it looks for above the project too. */
static int add_cargo(const struct mirror_finder *finder)
{
    const char *file =
        arena_printf(finder->arena, "%s/config.toml", either_case("CARGO_HOME") ?: "~/.cargo");
    const char *text, *name = NULL, *url = NULL, *sections;
    struct mirror mirror;

    NEED(file);
    TRY(read_settings(finder, file, &text));
    TRY(settings_lookup(finder->arena, text, "source.crates-io", "replace-with", &name));
    if (!name)
        return 0;
    NEED(sections = arena_printf(finder->arena, "source.%s registries.%s", name, name));
    TRY(settings_lookup(finder->arena, text, sections, "index", &url));
    TRY(settings_lookup(finder->arena, text, sections, "registry", &url));
    const char *sparse = text_after(url ?: "", "sparse+");
    int allowed = allow(finder, file, sparse ?: url ?: "", sparse, &mirror);
    if (allowed <= 0)
        return allowed;
    if (text_is(file, "~/.cargo/config.toml") &&
        path_within(finder->caller->cwd, finder->caller->home) && !strstr(text, "token") &&
        !strchr(text, '@') && strstr(text, mirror.url)) {
        TRY(policy_add_rule(finder->policy, (struct rule){RULE_READ, file, origin}));
        TRY(set_variable(finder, "CARGO_HOME", WORKSPACE "/.cargo"));
    } else {
        TRY(note(finder, arena_printf(finder->arena,
                                      "cargo takes a mirror only from a file. Name %s "
                                      "in the project's .cargo/config.toml.",
                                      mirror.url)));
    }
    return 1;
}

int mirrors_add(struct policy *policy, const struct caller *caller, strings *notes)
{
    const struct mirror_finder finder = {policy->arena, policy, caller, notes};

    VEC_EACH (preset, &policy->presets) {
        int found = text_is(*preset, "rust") ? add_cargo(&finder) : 0;

        ARRAY_EACH (source, sources) {
            int result =
                found >= 0 && text_is(source->preset, *preset) ? add_source(&finder, source) : 0;

            found = result ?: found;
        }
        TRY(found);
        if (!found && text_has_word("python node rust go", ' ', *preset))
            TRY(note(&finder, arena_printf(finder.arena,
                                           "Your settings name no mirror for %s, so "
                                           "none is allowed. 'bailey policy learn' on an install "
                                           "finds the hosts.",
                                           *preset)));
    }
    return 0;
}
