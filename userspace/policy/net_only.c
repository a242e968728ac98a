#include "policy/net_only.h"

#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "netrules/address.h"
#include "netrules/url.h"

#define LABEL "net_only"

/* The hosts of a rule, whatever it says of ports, methods and paths. */
struct host_set {
    bool is_address, is_used;
    struct address_rule address;
    struct url url;
};

typedef VEC(struct host_set) host_sets;

static int read_hosts(const char *text, struct host_set *out)
{
    struct host_rule rule = {0};

    *out = (struct host_set){.is_address = !host_rule_is(text)};
    TRY(out->is_address ? address_rule_parse(text, true, &out->address)
                        : host_rule_parse(text, &rule));
    out->url = rule.url;
    return 0;
}

/* As the matcher has it: ::/0 covers no IPv4, and no network covers a link-local address. */
static bool network_contains(const struct address_rule *wide, const struct address_rule *narrow)
{
    const union bly_address network = bly_network(&narrow->network, wide->prefix);

    if (bly_is_ipv4(&wide->network) != bly_is_ipv4(&narrow->network) ||
        (bly_is_link_local(&narrow->network) && wide->prefix < narrow->prefix))
        return false;
    return wide->prefix <= narrow->prefix && memcmp(&network, &wide->network, sizeof(network)) == 0;
}

static bool contains(const struct host_set *wide, const struct host_set *narrow)
{
    const char *name = narrow->url.name, *domain = wide->url.name;

    if (wide->is_address || narrow->is_address)
        return wide->is_address == narrow->is_address &&
               network_contains(&wide->address, &narrow->address);
    if (text_is(name, domain))
        return wide->url.wildcard == narrow->url.wildcard;
    /* The host's loopback opens only to a rule that spells it out. */
    return wide->url.wildcard && text_ends_with(name, domain) &&
           name[strlen(name) - strlen(domain) - 1] == '.' && !text_is(name, HOST_LOOPBACK_NAME);
}

/* The rule `text`, whose hosts are `wide`, for the hosts of `wanted` alone. Null without memory. */
static const char *restricted(struct arena *arena, const char *text, const struct host_set *wide,
                              const char *wanted)
{
    const char *scheme_end = strstr(text, "://"), *start = scheme_end ? scheme_end + 3 : text;
    int before = (int)(start - text);

    if (!wide->is_address)
        return arena_printf(arena, "%.*s%s%s", before, text, wanted, start + strcspn(start, ":/"));
    if (!wide->address.port)
        return arena_printf(arena, "%.*s%s", before, text, wanted);
    return arena_printf(arena, strchr(wanted, ':') && *wanted != '[' ? "%.*s[%s]:%u" : "%.*s%s:%u",
                        before, text, wanted, wide->address.port);
}

/* Adds to `out` the rules that allow what `text` does at the wanted hosts. */
static int intersect(struct arena *arena, const char *text, const strings *texts, host_sets *wanted,
                     strings *out)
{
    struct host_set own;

    TRY(read_hosts(text, &own));
    VEC_EACH (set, wanted) {
        const char *part = text;

        if (!contains(set, &own) && !contains(&own, set))
            continue;
        if (!contains(set, &own))
            NEED(part = restricted(arena, text, &own, texts->at[set - wanted->at]));
        set->is_used = true;
        if (!strings_have(out, part))
            TRY(VEC_PUSH(arena, out, part));
    }
    return 0;
}

static int narrow_rules(struct policy *policy, const strings *texts, host_sets *wanted)
{
    const struct policy old = *policy;

    memset(&policy->rules, 0, sizeof(policy->rules));
    policy->written_rules = 0;
    VEC_EACH (rule, &old.rules) {
        strings parts = {0};

        TRY(rule->kind == RULE_NET_ALLOW
                ? intersect(policy->arena, rule->text, texts, wanted, &parts)
                : VEC_PUSH(policy->arena, &parts, rule->text));
        VEC_EACH (part, &parts)
            TRY(policy_add_rule(policy, (struct rule){rule->kind, *part, rule->origin}));
    }
    return 0;
}

/* A secret allows its hosts. One with none that is wanted keeps them, and they are denied. */
static int narrow_secret(struct policy *policy, struct secret_rule *secret, const strings *texts,
                         host_sets *wanted)
{
    strings parts = {0};

    VEC_EACH (host, &secret->to)
        TRY(intersect(policy->arena, *host, texts, wanted, &parts));
    if (parts.count) {
        secret->to = parts;
        return 0;
    }
    VEC_EACH (host, &secret->to) {
        struct host_set own;

        TRY(read_hosts(*host, &own));
        const char *name =
            arena_printf(policy->arena, "%s%s", own.url.wildcard ? "*." : "", own.url.name);
        NEED(name);
        TRY(policy_add_rule(policy, (struct rule){RULE_NET_DENY, name, {LAYER_FLAG, LABEL}}));
    }
    return 0;
}

static int read_wanted(const char *text, struct host_set *out)
{
    int result = read_hosts(text, out);

    if (result < 0)
        return fail_within(result, LABEL);
    if (out->address.port || strpbrk(text, out->is_address ? " " : " :/") || strstr(text, "://"))
        return fail(EINVAL, LABEL ": '%s' is more than a name, a wildcard or a network", text);
    return 0;
}

int policy_net_only(struct policy *policy, const strings *destinations)
{
    const struct origin origin = {LAYER_FLAG, LABEL};
    host_sets wanted = {0};

    if (destinations->count > NET_ONLY_MAX)
        return fail(E2BIG, LABEL " may have %d destinations", NET_ONLY_MAX);
    VEC_EACH (text, destinations) {
        struct host_set set;

        TRY(read_wanted(*text, &set) ?: VEC_PUSH(policy->arena, &wanted, set));
    }
    TRY(narrow_rules(policy, destinations, &wanted));
    VEC_EACH (secret, &policy->secrets)
        TRY(narrow_secret(policy, secret, destinations, &wanted));
    VEC_EACH (set, &wanted)
        if (!set->is_used)
            return fail(EPERM, "the policy does not allow %s, and a request can only narrow it",
                        destinations->at[set - wanted.at]);
    /* Either would let through what no rule allows. */
    if (policy_audits(policy))
        TRY(policy_set(policy, SETTING_MODE, "enforce", origin));
    return policy_asks(policy) ? policy_set(policy, SETTING_ASK, "false", origin) : 0;
}
