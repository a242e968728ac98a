#include "author/cover.h"

#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/locate.h"
#include "base/path.h"
#include "base/text.h"
#include "plan/resolve/resolve.h"
#include "policy/rule_text.h"

int program_locate(struct arena *arena, const char *name, const char **out)
{
    char *cursor = arena_strdup(arena, getenv("PATH") ?: SYSTEM_PATH);
    struct location location;

    NEED(cursor);
    *out = NULL;
    for (const char *folder, *path; !*out && (folder = strsep(&cursor, ":"));) {
        NEED(path = path_join(arena, folder, name));
        if (*folder == '/' && access(path, X_OK) == 0 &&
            locate(arena, path, NULL, &location) == 0 && S_ISREG(location.type))
            *out = location.path;
    }
    return 0;
}

static int read_path(struct arena *arena, const struct caller *caller, struct claim *claim)
{
    const struct rule *rule = claim->rule;
    const char *text = rule->text;
    struct rule_text split;
    struct location location;

    claim->by_name = is_program_name(rule);
    if (claim->by_name)
        return program_locate(arena, text, &claim->path);
    TRY(rule_text_split(arena, rule, &split));
    claim->pattern = split.pattern;
    claim->floats = split.floats;
    NEED(text = absolute_path(arena, caller, split.floats ? "/" : split.start));
    TRY(locate(arena, text, NULL, &location));
    claim->path = location.path;
    claim->type = location.type;
    claim->private = rule->kind == RULE_EXEC_ALLOW && !claim->pattern &&
                     (text_has_word("/tmp /dev/shm " WORKSPACE, ' ', location.path) ||
                      text_is(text, caller->home) || text_is(location.path, caller->home));
    return 0;
}

/* Rules are compared each with each, so most pairs must be told apart at once. */
static void mark(struct claim *claim, const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; text && *at; at++) {
        if (strcspn((const char *)at, "/*") < 3)
            continue;
        uint32_t bit = (at[0] << 16 | at[1] << 8 | at[2]) * 0x9e3779b1U >> 23;

        claim->marks[bit / 64] |= 1ULL << bit % 64;
    }
}

int claims_read(const struct policy *policy, const struct caller *caller, claims *out)
{
    VEC_EACH (rule, &policy->rules) {
        struct claim claim = {.rule = rule,
                              .names_host = rule_is_net(rule->kind) && host_rule_is(rule->text)};
        int result;

        if (rule->origin.layer == LAYER_BASELINE &&
            (rule->kind != RULE_SYSTEM_PROGRAMS || !policy_value(policy, SETTING_EXEC_SYSTEM)))
            continue;
        if (claim.names_host)
            result = host_rule_parse(rule->text, &claim.host);
        else if (rule_is_net(rule->kind))
            result = address_rule_parse(rule->text, rule->kind == RULE_NET_ALLOW, &claim.address);
        else
            result = read_path(policy->arena, caller, &claim);
        if (result < 0)
            return fail_within(result, "%s", rule->origin.label);
        mark(&claim, claim.path);
        mark(&claim, claim.pattern);
        mark(&claim, claim.host.url.name);
        mark(&claim, claim.host.path);
        TRY(VEC_PUSH(policy->arena, out, claim));
    }
    return 0;
}

/* Whether a pattern matches the first names of `path`, which may be a pattern itself. */
static bool pattern_spans(const char *pattern, const char *path)
{
    const char *rest = text_after(pattern, "**/");

    if (!rest)
        return !strstr(pattern, "**") && !strstr(path, "**") && !strpbrk(pattern, "?[") &&
               fnmatch(pattern, path, FNM_PATHNAME | FNM_LEADING_DIR | FNM_NOESCAPE) == 0;
    for (; path; path = strchr(path, '/'), path += !!path)
        if (text_is(rest, path) || pattern_spans(rest, path))
            return true;
    return false;
}

static bool path_spans(const struct claim *wide, const struct claim *narrow)
{
    static const char *const beside_root[] = {"/sys", "/dev", "/tmp", WORKSPACE};
    bool restricts = rule_restricts(wide->rule->kind);

    if (wide->by_name && narrow->by_name && text_is(wide->rule->text, narrow->rule->text))
        return true;
    /* A denied name means every program of that name, and an allowed one brings its toolchain. */
    if (!wide->path || !narrow->path || wide->private != narrow->private ||
        (narrow->by_name && (rule_restricts(narrow->rule->kind) || !is_system_path(narrow->path))))
        return false;
    if (!path_within(narrow->path, wide->path))
        return false;
    if (wide->floats && !narrow->floats && is_system_path(narrow->path))
        return false;
    ARRAY_EACH (folder, beside_root)
        if (!restricts && text_is(wide->path, "/") && path_within(narrow->path, *folder))
            return false;
    if (!wide->pattern)
        return true;
    const char *below = narrow->path + strlen(wide->path);
    below += *below == '/';
    if (*below)
        return pattern_spans(wide->pattern, below) ||
               (narrow->pattern && text_after(wide->pattern, "**/") &&
                pattern_spans(wide->pattern, narrow->pattern));
    return narrow->pattern && (text_is(wide->pattern, narrow->pattern) ||
                               pattern_spans(wide->pattern, narrow->pattern));
}

static bool address_spans(const struct claim *wide, const struct claim *narrow)
{
    const struct address_rule *outer = &wide->address, *inner = &narrow->address;
    union bly_address network = bly_network(&inner->network, outer->prefix);
    bool needs_exact = wide->rule->kind == RULE_NET_ALLOW && inner->prefix == 128 &&
                       bly_is_link_local(&inner->network);

    return outer->prefix <= inner->prefix && (!needs_exact || outer->prefix == 128) &&
           bly_is_ipv4(&outer->network) == bly_is_ipv4(&inner->network) &&
           memcmp(network.byte, outer->network.byte, sizeof(network.byte)) == 0 &&
           (!outer->port || outer->port == inner->port) && outer->tcp >= inner->tcp &&
           outer->udp >= inner->udp;
}

static bool name_spans(const struct claim *wide, const struct claim *narrow)
{
    const struct url *outer = &wide->host.url, *inner = &narrow->host.url;
    size_t length = strlen(inner->name), tail = strlen(outer->name);

    if (length == tail)
        return outer->wildcard == inner->wildcard && text_is(outer->name, inner->name);
    if (wide->rule->kind == RULE_NET_ALLOW && text_is(inner->name, HOST_LOOPBACK_NAME))
        return false;
    return outer->wildcard && length > tail && inner->name[length - tail - 1] == '.' &&
           text_ends_with(inner->name, outer->name);
}

bool claims_share_name(const struct claim *left, const struct claim *right)
{
    return name_spans(left, right) || name_spans(right, left);
}

/* An omitted port or protocol has a narrow default in an allow rule, and means all in a deny. */
struct ports {
    bool tcp, udp;
    uint16_t first, second; /* 0 for every port */
};

static struct ports ports_of(const struct claim *claim)
{
    const struct url *url = &claim->host.url;
    bool udp = url->scheme == SCHEME_UDP;

    if (claim->rule->kind == RULE_NET_DENY)
        return (struct ports){!udp, url->scheme != SCHEME_TCP, url->port, url->port};
    return (struct ports){!udp, udp, url_port(url) ?: 80, url_port(url) ?: 443};
}

static bool has_port(struct ports ports, uint16_t port)
{
    return !ports.first || ports.first == port || ports.second == port;
}

static bool methods_span(struct blob wide, struct blob narrow)
{
    char outer[256], inner[256], *cursor = inner;

    if (wide.size == 0 || narrow.size == 0 || wide.size >= sizeof(outer) ||
        narrow.size >= sizeof(inner))
        return wide.size == 0 ||
               (wide.size == narrow.size && !memcmp(wide.data, narrow.data, wide.size));
    *(char *)mempcpy(outer, wide.data, wide.size) = '\0';
    *(char *)mempcpy(inner, narrow.data, narrow.size) = '\0';
    for (const char *method; (method = strsep(&cursor, ","));)
        if (!text_has_word(outer, ',', method))
            return false;
    return true;
}

static bool request_spans(const struct claim *wide, const struct claim *narrow)
{
    const char *outer = wide->host.path, *inner = narrow->host.path;

    if (!inner || !methods_span(wide->host.methods, narrow->host.methods) ||
        (wide->rule->kind == RULE_NET_ALLOW && wide->host.url.scheme != narrow->host.url.scheme))
        return false;
    if (!text_ends_with(outer, "/**"))
        return text_is(outer, inner);
    size_t length = strlen(outer) - 3;
    return strncmp(outer, inner, length) == 0 && (!inner[length] || inner[length] == '/');
}

bool claim_spans(const struct claim *wide, const struct claim *narrow)
{
    for (size_t i = 0; i < COUNT(wide->marks); i++)
        if (wide->marks[i] & ~narrow->marks[i])
            return false;
    if (rule_is_net(wide->rule->kind) != rule_is_net(narrow->rule->kind) ||
        wide->names_host != narrow->names_host)
        return false;
    if (!rule_is_net(wide->rule->kind))
        return path_spans(wide, narrow);
    if (!wide->names_host)
        return address_spans(wide, narrow);
    if (!name_spans(wide, narrow))
        return false;
    struct ports outer = ports_of(wide), inner = ports_of(narrow);
    return outer.tcp >= inner.tcp && outer.udp >= inner.udp && has_port(outer, inner.first) &&
           has_port(outer, inner.second) && (!wide->host.path || request_spans(wide, narrow));
}

bool claim_covers(const struct claim *wide, const struct claim *narrow)
{
#define KIND(name) (1U << RULE_##name)
    static const unsigned implied[RULE_PRIVATE + 1] = {
        [RULE_READ] = KIND(READ),
        [RULE_WRITE] = KIND(READ) | KIND(WRITE),
        [RULE_READONLY] = KIND(READONLY),
        [RULE_DENY] = KIND(READONLY) | KIND(DENY) | KIND(HIDE) | KIND(EXEC_DENY),
        [RULE_HIDE] = KIND(READONLY) | KIND(DENY) | KIND(HIDE) | KIND(EXEC_DENY),
        [RULE_EXEC_ALLOW] = KIND(READ) | KIND(EXEC_ALLOW),
        [RULE_EXEC_DENY] = KIND(READONLY) | KIND(DENY) | KIND(HIDE) | KIND(EXEC_DENY),
        [RULE_NET_ALLOW] = KIND(NET_ALLOW),
        [RULE_NET_DENY] = KIND(NET_DENY),
        [RULE_SYSTEM_PROGRAMS] = KIND(READ) | KIND(EXEC_ALLOW),
    };

    /* A preset's path mounts nothing of the host, so it covers only other presets' rules. */
    if (wide->rule->origin.layer == LAYER_PRESET && !wide->by_name &&
        narrow->rule->origin.layer != LAYER_PRESET)
        return false;
    return (implied[wide->rule->kind] & 1U << narrow->rule->kind) && claim_spans(wide, narrow);
}
