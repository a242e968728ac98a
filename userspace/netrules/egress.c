#include "netrules/egress.h"

#include "base/text.h"
#include "netrules/address.h"
#include "netrules/credential.h"
#include "netrules/url_path.h"

static const char remove_deny[] = "remove or narrow that rule in net.deny";

int egress_check_secret_host(const char *text)
{
    struct host_rule host = {0};

    if (host_rule_is(text))
        TRY(host_rule_parse(text, &host));
    if (!*host.url.name || host.url.scheme == SCHEME_UDP || host.url.scheme == SCHEME_HTTP)
        return fail(EINVAL,
                    "'%s': a secret goes to a named host, over TLS; give NAME, NAME:PORT, or "
                    "a request such as 'POST https://NAME/PATH'",
                    text);
    return 0;
}

int egress_add(struct arena *arena, struct egress *egress, struct egress_rule rule)
{
    TRY(host_rule_parse(rule.text, &rule.host));
    return VEC_PUSH(arena, &egress->rules, rule);
}

static bool covers_name(const struct egress_rule *rule, const char *name)
{
    const struct url *url = &rule->host.url;

    if (!url->wildcard)
        return text_is(url->name, name);
    /* The host's loopback opens only to a rule that spells it out. */
    if (rule->role != EGRESS_DENY && text_is(name, HOST_LOOPBACK_NAME))
        return false;
    size_t length = strlen(name), tail = strlen(url->name);
    return length > tail && name[length - tail - 1] == '.' && text_ends_with(name, url->name);
}

/* An omitted port or protocol has a narrow default in an allow rule, and means all in a deny. */
static bool covers_port(const struct egress_rule *rule, uint16_t port, uint8_t protocol)
{
    const struct url *url = &rule->host.url;
    bool denies = rule->role == EGRESS_DENY;
    bool both = denies && url->scheme != SCHEME_TCP && url->scheme != SCHEME_UDP;

    if (!both && (protocol == BLY_UDP) != (url->scheme == SCHEME_UDP))
        return false;
    if (denies)
        return !url->port || url->port == port;
    return url_port(url) ? url_port(url) == port : port == 80 || port == 443;
}

static bool covers(const struct egress_rule *rule, const char *name, uint16_t port,
                   uint8_t protocol)
{
    return covers_port(rule, port, protocol) && covers_name(rule, name);
}

static bool covers_method(const struct egress_rule *rule, const char *method)
{
    struct blob list = rule->host.methods;

    for (size_t at = 0, length; at < list.size; at += length + 1) {
        length = strcspn(list.data + at, ", ");
        if (length == strlen(method) && strncasecmp(list.data + at, method, length) == 0)
            return true;
    }
    return list.size == 0;
}

static bool swallows(const struct egress_rule *whole, const struct egress_rule *narrow)
{
    const struct url *wide = &whole->host.url, *url = &narrow->host.url;

    if (!covers_port(whole, url_port(url), BLY_TCP))
        return false;
    if (!url->wildcard)
        return covers_name(whole, url->name);
    return wide->wildcard && (text_is(wide->name, url->name) || covers_name(whole, url->name));
}

static int compare_names(const void *left, const void *right)
{
    const struct egress_rule *const *a = left, *const *b = right;

    return strcmp((*a)->host.url.name, (*b)->host.url.name);
}

typedef VEC(const struct egress_rule *) rule_list;

/* Only a rule for this name, or for a domain above it, can swallow `narrow`. */
static int check_against(const rule_list *wholes, const char *name,
                         const struct egress_rule *narrow)
{
    size_t low = 0;

    for (size_t high = wholes->count; low < high;) {
        size_t middle = (low + high) / 2;

        if (strcmp(wholes->at[middle]->host.url.name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    for (; low < wholes->count && text_is(wholes->at[low]->host.url.name, name); low++)
        if (swallows(wholes->at[low], narrow))
            return fail(EINVAL,
                        "%s: '%s' would limit nothing, because '%s' (%s) allows the whole "
                        "host; remove one of them",
                        narrow->label, narrow->text, wholes->at[low]->text, wholes->at[low]->label);
    const char *dot = strchr(name, '.');
    return dot ? check_against(wholes, dot + 1, narrow) : 0;
}

int egress_check(const struct egress *egress)
{
    rule_list wholes = {0}, narrows = {0};
    SCOPED_ARENA scratch = {0};

    VEC_EACH (rule, &egress->rules)
        if (rule->role == EGRESS_ALLOW)
            TRY(VEC_PUSH(&scratch, rule->host.path ? &narrows : &wholes, rule));
    if (narrows.count && wholes.count)
        qsort(wholes.at, wholes.count, sizeof(void *), compare_names);
    VEC_EACH (narrow, &narrows)
        TRY(check_against(&wholes, (*narrow)->host.url.name, *narrow));
    return 0;
}

static bool opens(const struct egress_rule *rule)
{
    return rule->role == EGRESS_SECRET || rule->host.path;
}

bool egress_opens_tls(const struct egress *egress)
{
    VEC_EACH (rule, &egress->rules)
        if (opens(rule))
            return true;
    return false;
}

static struct ruling allowed_by(const struct egress_rule *rule, bool opened)
{
    if (!rule)
        return RULING_DEFAULT;
    return (struct ruling){.allowed = true, .opened = opened, .rule = rule->label};
}

bool ruling_is_default(struct ruling ruling)
{
    return !ruling.allowed && !ruling.remedy && text_is(ruling.rule, EGRESS_DEFAULT);
}

static struct ruling denied_by(const char *label, const char *remedy)
{
    return (struct ruling){.rule = label, .remedy = remedy};
}

struct ruling egress_decide_lookup(const struct egress *egress, const char *name)
{
    const struct egress_rule *allow = NULL;

    VEC_EACH (rule, &egress->rules) {
        if (!covers_name(rule, name))
            continue;
        if (rule->role != EGRESS_DENY)
            allow = allow ? allow : rule;
        else if (!rule->host.path && !rule->host.url.port && covers_port(rule, 1, BLY_TCP) &&
                 covers_port(rule, 1, BLY_UDP))
            return denied_by(rule->label, remove_deny);
    }
    return allowed_by(allow, false);
}

bool egress_covers(const struct egress *egress, enum egress_role role, const char *name)
{
    VEC_EACH (rule, &egress->rules)
        if (rule->role == role && covers_name(rule, name))
            return true;
    return false;
}

bool egress_spells_out(const struct egress *egress, enum egress_role role, const char *name)
{
    VEC_EACH (rule, &egress->rules)
        if (rule->role == role && !rule->host.url.wildcard && covers_name(rule, name))
            return true;
    return false;
}

bool egress_allows_by_secret(const struct egress *egress, const char *name)
{
    VEC_EACH (rule, &egress->rules)
        if (rule->role != EGRESS_DENY && rule->host.path && covers_name(rule, name))
            return false;
    return egress_covers(egress, EGRESS_SECRET, name);
}

bool egress_denies_name(const struct egress *egress, const char *name)
{
    return egress_decide_lookup(egress, name).remedy == remove_deny;
}

/* The rules that bear on one port of one host. */
struct survey {
    const struct egress_rule *deny, *whole, *narrow, *denies_paths;
    bool opened, limits_secret;
};

static struct survey survey(const struct egress *egress, const char *name, uint16_t port,
                            uint8_t protocol)
{
    const struct egress_rule *secret = NULL;
    struct survey found = {0};
    bool has_method_rule = false;

    VEC_EACH (rule, &egress->rules) {
        if (!covers_name(rule, name))
            continue;
        has_method_rule |= rule->role != EGRESS_DENY && rule->host.path;
        found.opened |= rule->only;
        if (!covers_port(rule, port, protocol))
            continue;
        found.opened |= opens(rule);
        found.limits_secret |= rule->role == EGRESS_SECRET && rule->host.path;
        if (rule->role == EGRESS_SECRET && !rule->host.path)
            secret = rule;
        else if (rule->role != EGRESS_DENY)
            *(rule->host.path ? &found.narrow : &found.whole) = rule;
        else if (rule->host.path && protocol == BLY_TCP)
            found.denies_paths = rule;
        else /* over UDP a path cannot be seen, so a rule against one denies it all */
            found.deny = rule;
    }
    if (!found.whole && !has_method_rule)
        found.whole = secret;
    return found;
}

struct ruling egress_decide_connect(const struct egress *egress, const char *name, uint16_t port,
                                    uint8_t protocol)
{
    const struct egress_rule *only = protocol == BLY_UDP ? egress_find_only(egress, name) : NULL;
    struct survey found = survey(egress, name, port, protocol);

    if (found.deny)
        return denied_by(found.deny->label, remove_deny);
    /* HTTP/3 would carry any credential unseen. */
    if (only)
        return denied_by(only->label, "use TCP, or remove 'only' from that secret");
    return allowed_by(found.whole ? found.whole : found.narrow, found.opened);
}

bool egress_opens_port(const struct egress *egress, const char *name, uint16_t port,
                       uint8_t protocol)
{
    return survey(egress, name, port, protocol).opened;
}

bool egress_has_secret_for(const struct egress *egress, const char *name, uint16_t port,
                           uint8_t protocol)
{
    VEC_EACH (rule, &egress->rules)
        if (rule->role == EGRESS_SECRET && covers(rule, name, port, protocol))
            return true;
    return false;
}

/* Requests are judged under the short name, where what `full` forbids in them would not be seen. */
struct ruling egress_decide_completed(const struct egress *egress, const char *full, uint16_t port,
                                      uint8_t protocol)
{
    struct survey found = survey(egress, full, port, protocol);
    const struct egress_rule *unseen = found.denies_paths ?: egress_find_only(egress, full);

    if (found.deny)
        return denied_by(found.deny->label, remove_deny);
    if (unseen)
        return denied_by(unseen->label,
                         "allow the host by its full name, and not by the short one");
    return (struct ruling){.allowed = true, .rule = "search-domain"};
}

static bool depends_on_path(const struct survey *found)
{
    return found->denies_paths || found->limits_secret || (found->narrow && !found->whole);
}

bool egress_judges_paths(const struct egress *egress, const char *name, uint16_t port)
{
    struct survey found = survey(egress, name, port, BLY_TCP);

    return depends_on_path(&found);
}

static bool covers_request(const struct egress_rule *rule, const struct egress_request *request)
{
    if (!rule->host.path || !covers(rule, request->name, request->port, BLY_TCP) ||
        !covers_method(rule, request->method))
        return false;
    if (rule->role == EGRESS_DENY)
        return url_path_denied_by(rule->host.path, request->path);
    return request->tls == (rule->host.url.scheme == SCHEME_HTTPS) &&
           url_path_allowed_by(rule->host.path, request->path);
}

/* `otherwise` allows it if no rule for the whole host does, and may be null. */
static struct ruling decide_path(const struct egress *egress, const struct egress_request *request,
                                 const struct egress_rule *otherwise)
{
    struct survey found = survey(egress, request->name, request->port, BLY_TCP);
    const struct egress_rule *allow = found.whole ?: otherwise;

    if (found.deny)
        return denied_by(found.deny->label, remove_deny);
    if (!depends_on_path(&found))
        return allowed_by(allow, found.opened);
    if (!url_path_is_plain(request->path))
        return denied_by("ambiguous-path", "send a path without '.', '..' or control characters");
    VEC_EACH (rule, &egress->rules) {
        if (!covers_request(rule, request))
            continue;
        if (rule->role == EGRESS_DENY)
            return denied_by(rule->label,
                             rule->of_login ? "log in outside the sandbox" : remove_deny);
        allow = allow ? allow : rule;
    }
    return allowed_by(allow, true);
}

const struct egress_rule *egress_find_only(const struct egress *egress, const char *name)
{
    VEC_EACH (rule, &egress->rules)
        if (rule->only && covers_name(rule, name))
            return rule;
    return NULL;
}

struct ruling egress_refuse_credential(const struct egress_rule *only, const char *reason)
{
    return (struct ruling){.opened = true,
                           .rule = only->label,
                           .remedy = "send only the secret's placeholder, in a header; or remove "
                                     "'only' from that secret",
                           .reason = reason};
}

static bool holds_other_credential(const struct egress *egress,
                                   const struct egress_request *request)
{
    VEC_EACH (rule, &egress->rules)
        if (rule->query && covers_name(rule, request->name) &&
            credential_in_target(request->path, rule->query, &egress->placeholders))
            return true;
    return credential_in_target(request->path, NULL, &egress->placeholders);
}

static struct ruling decide_request(const struct egress *egress,
                                    const struct egress_request *request,
                                    const struct egress_rule *otherwise)
{
    const struct egress_rule *only = egress_find_only(egress, request->name);
    struct ruling ruling = decide_path(egress, request, otherwise);

    if (ruling.allowed && only && holds_other_credential(egress, request))
        return egress_refuse_credential(only,
                                        "the URL holds a credential that is not the sandbox's own");
    return ruling;
}

struct ruling egress_decide_request(const struct egress *egress,
                                    const struct egress_request *request)
{
    return decide_request(egress, request, NULL);
}

struct ruling egress_decide_approved(const struct egress *egress,
                                     const struct egress_request *request)
{
    return decide_request(egress, request, &(struct egress_rule){.label = EGRESS_ONCE});
}

bool egress_is_secret_of(const struct egress_rule *rule, const char *name)
{
    return rule->role == EGRESS_SECRET && covers_name(rule, name);
}

bool egress_sends_secret(const struct egress_rule *rule, const struct egress_request *request)
{
    return rule->role == EGRESS_SECRET && request->tls &&
           (rule->host.path ? url_path_is_plain(request->path) && covers_request(rule, request)
                            : covers(rule, request->name, request->port, BLY_TCP));
}

static struct ruling from_verdict(const struct egress *egress, struct bly_verdict verdict)
{
    struct ruling ruling = {.allowed = verdict.allowed, .rule = EGRESS_DEFAULT};

    if (verdict.rule < egress->labels.count)
        ruling.rule = egress->labels.at[verdict.rule];
    if (verdict.rule == BLY_RULE_METADATA)
        ruling.remedy = "none: cloud metadata is always blocked";
    else if (!verdict.allowed && verdict.rule >= BLY_RULE_FIRST)
        ruling.remedy = remove_deny;
    return ruling;
}

struct ruling egress_decide_address(const struct egress *egress, const struct bly_destination *to)
{
    return from_verdict(egress, bly_decide_net(&egress->table, to));
}

struct ruling egress_decide_resolved(const struct egress *egress, const char *name, bool of_cluster,
                                     const struct bly_destination *to)
{
    struct bly_verdict verdict = bly_decide_net(&egress->table, to);

    if (verdict.rule != BLY_RULE_DEFAULT)
        return from_verdict(egress, verdict);
    if (address_is_public(&to->address) ||
        (text_is(name, HOST_LOOPBACK_NAME) && bly_is_loopback(&to->address)))
        return (struct ruling){.allowed = true, .rule = "public-address"};
    if (of_cluster && !bly_is_loopback(&to->address) && !bly_is_link_local(&to->address))
        return (struct ruling){.allowed = true, .rule = "cluster-name"};
    return denied_by("private-address", NULL);
}
