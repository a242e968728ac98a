#include "policy/narrow.h"

#include <netinet/in.h>

#include "base/text.h"
#include "netrules/egress.h"

static int refuse(const char *label, const char *what)
{
    return fail(EPERM,
                "%s: only root may %s; other callers may add denies and lower limits to an "
                "installed policy",
                label, what);
}

bool setting_narrows(const struct policy *base, enum setting_id id, uint64_t value,
                     uint64_t host_memory)
{
    uint64_t limit = policy_value(base, id);

    switch (id) {
    case SETTING_STRICT:
    case SETTING_PROTECT_SETTINGS:
        return value >= limit;
    case SETTING_MODE:
    case SETTING_ASK:
    case SETTING_WRITABLE_ROOT:
    case SETTING_AS_ROOT:
    case SETTING_GIT:
    case SETTING_PROJECT:
    case SETTING_EXEC_WRITABLE:
    case SETTING_EXEC_SYSTEM:
        return value <= limit;
    case SETTING_MEMORY:
        return value && value <= (limit ?: host_memory / 2);
    case SETTING_CPUS:
    case SETTING_PIDS:
    case SETTING_DISK:
    case SETTING_TIMEOUT:
    case SETTING_WAIT:
        return value ? !limit || value <= limit : !limit;
    case SETTING_UPLOAD:
        return !base->settings[id].text || value <= limit;
    case SETTING_LEVEL:
    case SETTING_SUBSTRATE:
        return value == limit;
    default:
        return false;
    }
}

/* Whether it repeats a secret of `base`, and only to add `only`. */
static bool secret_narrows(const struct policy *base, const struct secret_rule *added)
{
    VEC_EACH (secret, &base->secrets) {
        bool same = text_is(secret->name, added->name) && secret_rules_agree(secret, added);

        VEC_EACH (host, &added->to)
            same = same && strings_have(&secret->to, *host);
        if (same)
            return added->only;
    }
    return false;
}

int policy_check_narrows(const struct policy *base, const struct policy *added,
                         uint64_t host_memory)
{
    VEC_EACH (rule, &added->rules)
        if (!rule_restricts(rule->kind) && rule->kind != RULE_NET_DENY)
            return refuse(rule->origin.label,
                          rule_is_net(rule->kind) ? "allow a destination" : "grant a host path");
    VEC_EACH (secret, &added->secrets)
        if (!secret_narrows(base, secret))
            return refuse(secret->origin.label, "name a secret's source");
    if (added->variables.count)
        return refuse(added->variables.at->origin.label,
                      "put a variable in a policy (give it with the command instead)");
    if (added->files.count || added->supplied.count || added->published.count)
        return refuse("the policy", "name a host's file or port");
    for (int id = 0; id < SETTING_COUNT; id++)
        /* Whether a snapshot fits the policy is judged by what it holds. */
        if (added->settings[id].text && id != SETTING_SNAPSHOT &&
            !setting_narrows(base, id, policy_value(added, id), host_memory))
            return refuse(added->settings[id].origin.label, "raise or change that setting");
    return 0;
}

static int collect_allowed(struct arena *arena, const struct policy *policy, struct egress *out)
{
    VEC_EACH (rule, &policy->rules)
        if (rule->kind == RULE_NET_ALLOW && host_rule_is(rule->text))
            TRY(egress_add(arena, out,
                           (struct egress_rule){.role = EGRESS_ALLOW, .text = rule->text}));
    VEC_EACH (secret, &policy->secrets)
        VEC_EACH (host, &secret->to)
            TRY(egress_add(arena, out, (struct egress_rule){.role = EGRESS_SECRET, .text = *host}));
    return 0;
}

int policy_check_lent(const struct policy *base, const struct secret_rule *lent)
{
    SCOPED_ARENA arena = {0};
    struct egress egress = {0};

    TRY(collect_allowed(&arena, base, &egress));
    VEC_EACH (text, &lent->to) {
        struct host_rule host;
        const struct url *url = &host.url;

        TRY(host_rule_parse(*text, &host));
        if (url->wildcard || host.path)
            return fail(EPERM, "a lent secret goes to one whole host, which %s is not", *text);
        if (egress_covers(&egress, EGRESS_SECRET, url->name))
            return fail(EPERM, "the policy has a secret of its own for %s", url->name);
        if (!egress_decide_connect(&egress, url->name, url_port(url) ?: 443, IPPROTO_TCP).allowed ||
            !egress_decide_connect(&egress, url->name, url_port(url) ?: 80, IPPROTO_TCP).allowed)
            return fail(EPERM, "the policy does not allow %s, so no secret can be lent for it",
                        *text);
    }
    return 0;
}
