#include "author/compare.h"

#include <unistd.h>

#include "author/cover.h"
#include "base/text.h"
#include "container/plan.h"
#include "policy/narrow.h"

/* A comparison is made in both directions: what widens on the way back was narrowed. */
struct pass {
    struct arena *arena;
    const struct policy *from, *to;
    const claims *from_claims, *to_claims;
    bool forward;
    findings *out;
};

#define REPORT(pass, label, ...)                                                                   \
    findings_add((pass)->arena, (pass)->out,                                                       \
                 (struct finding){(pass)->forward ? CHANGE_WIDENED : CHANGE_NARROWED, label,       \
                                  arena_printf((pass)->arena, __VA_ARGS__)})

static bool is_covered(const claims *by, const struct claim *claim)
{
    VEC_EACH (other, by)
        if (claim_covers(other, claim))
            return true;
    return false;
}

/* Reports the grants, or the restrictions, that only one side has. */
static int report_uncovered(const struct pass *pass, bool restrictions)
{
    const claims *own = restrictions ? pass->from_claims : pass->to_claims;
    const claims *other = restrictions ? pass->to_claims : pass->from_claims;

    VEC_EACH (claim, own) {
        const struct rule *rule = claim->rule;

        if (rule->origin.layer != LAYER_BASELINE &&
            (rule_restricts(rule->kind) || rule->kind == RULE_NET_DENY) == restrictions &&
            !is_covered(other, claim))
            TRY(REPORT(pass, rule->origin.label, "%s %s %s", rule_kind_key(rule->kind),
                       pass->forward == restrictions ? "loses" : "gains", rule->text));
    }
    return 0;
}

static const char *setting_text(const struct policy *policy, enum setting_id id)
{
    return policy->settings[id].text ?: id == SETTING_MODE ? "enforce" : "unset";
}

static bool setting_widens(const struct policy *from, const struct policy *to, enum setting_id id)
{
    uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    uint64_t old = policy_value(from, id), value = policy_value(to, id);

    switch (id) {
    case SETTING_LEVEL: /* what it sets is compared instead */
        return false;
    case SETTING_SUBSTRATE:
        return substrate_traits(old)->own_kernel && !substrate_traits(value)->own_kernel;
    case SETTING_IMAGE:
    case SETTING_SNAPSHOT:
    case SETTING_HOME:
        return !text_is(from->settings[id].text ?: "", to->settings[id].text ?: "");
    case SETTING_MEMORY:
        return !setting_narrows(from, id, value ?: memory / 2, memory);
    case SETTING_UPLOAD:
        return !setting_narrows(from, id, to->settings[id].text ? value : UINT64_MAX, memory);
    default:
        return !setting_narrows(from, id, value, memory);
    }
}

static int report_settings(const struct pass *pass)
{
    const struct policy *old = pass->forward ? pass->from : pass->to;
    const struct policy *next = pass->forward ? pass->to : pass->from;

    for (int id = 0; id < SETTING_COUNT; id++) {
        bool widens = setting_widens(pass->from, pass->to, id);
        bool widens_back = setting_widens(pass->to, pass->from, id);
        bool differs = policy_value(old, id) != policy_value(next, id);

        if (pass->forward ? !widens && (widens_back || !differs) : !widens || widens_back)
            continue;
        TRY(REPORT(pass, next->settings[id].origin.label ?: old->settings[id].origin.label,
                   "%s goes from %s to %s", setting_key(id), setting_text(old, id),
                   setting_text(next, id)));
        if (!widens)
            pass->out->at[pass->out->count - 1].kind = CHANGE_OTHER;
    }
    return 0;
}

static int host_claim(const char *text, struct claim *out)
{
    static const struct rule allows = {.kind = RULE_NET_ALLOW};

    *out = (struct claim){.rule = &allows, .names_host = true};
    return host_rule_parse(text, &out->host);
}

static bool sends(const struct policy *policy, const struct secret_rule *secret, const char *host)
{
    struct claim wide, narrow;

    VEC_EACH (own, &policy->secrets) {
        if (!text_is(own->name, secret->name) || !secret_rules_agree(own, secret))
            continue;
        VEC_EACH (to, &own->to)
            if (host_claim(*to, &wide) == 0 && host_claim(host, &narrow) == 0 &&
                claim_spans(&wide, &narrow))
                return true;
    }
    return false;
}

/* `only` holds on every port, so the names alone count. */
static bool takes_other_keys(const struct pass *pass, const char *host)
{
    struct claim wide, narrow;
    bool reached = false;

    if (host_claim(host, &narrow) < 0)
        return true;
    VEC_EACH (secret, &pass->to->secrets) {
        VEC_EACH (to, &secret->to) {
            if (!secret->only || host_claim(*to, &wide) < 0)
                continue;
            wide.host.url.scheme = narrow.host.url.scheme;
            wide.host.url.port = narrow.host.url.port;
            if (claim_spans(&wide, &narrow))
                return false;
        }
    }
    VEC_EACH (claim, pass->to_claims)
        reached |= claim->rule->kind == RULE_NET_ALLOW && claim->names_host &&
                   claims_share_name(claim, &narrow);
    return reached;
}

static int report_only(const struct pass *pass)
{
    VEC_EACH (secret, &pass->from->secrets)
        VEC_EACH (host, &secret->to)
            if (secret->only && takes_other_keys(pass, *host))
                TRY(REPORT(pass, secret->origin.label, "%s %s be sent credentials other than %s",
                           *host, pass->forward ? "can now" : "can no longer", secret->name));
    return 0;
}

/* A value is never shown, since it may be a key. */
static int report_variable(const struct pass *pass, const struct variable *variable)
{
    const struct variable *before = policy_variable(pass->from, variable->name);
    const char *label = variable->origin.label;

    if (!variable->value && (!before || before->value))
        return REPORT(pass, label, "env %s on your %s",
                      pass->forward ? "passes" : "no longer passes", variable->name);
    if (!variable->value ||
        (before && (!pass->forward || text_is(before->value ?: "", variable->value))))
        return 0;
    return findings_add(
        pass->arena, pass->out,
        (struct finding){CHANGE_OTHER, label,
                         arena_printf(pass->arena, "env %s %s",
                                      pass->forward ? "sets" : "no longer sets", variable->name)});
}

static unsigned lists_of(const struct policy *policy)
{
    unsigned lists = policy->sections & (SECTION_NET | SECTION_READ | SECTION_WRITE);

    return lists | (lists & SECTION_READ ? SECTION_WRITE : 0) |
           (container_lists_programs(policy) ? SECTION_EXEC_ALLOW : 0);
}

static int report_lists(const struct pass *pass)
{
    static const struct {
        enum section section;
        const char *what;
    } lists[] = {{SECTION_READ, "reads"},
                 {SECTION_WRITE, "writes"},
                 {SECTION_EXEC_ALLOW, "runs"},
                 {SECTION_NET, "reaches"}};

    ARRAY_EACH (list, lists)
        if (lists_of(pass->from) & ~lists_of(pass->to) & list->section)
            TRY(REPORT(pass, "containers", "what a container %s is %s limited to a list",
                       list->what, pass->forward ? "no longer" : "now"));
    return 0;
}

static int run_pass(const struct pass *pass, bool containers)
{
    TRY(report_uncovered(pass, false));
    TRY(report_uncovered(pass, true));
    TRY(report_settings(pass));
    TRY(report_only(pass));
    VEC_EACH (secret, &pass->to->secrets)
        VEC_EACH (host, &secret->to)
            if (!sends(pass->from, secret, *host))
                TRY(REPORT(pass, secret->origin.label, "the secret %s, from %s, %s to %s",
                           secret->name, secret->from, pass->forward ? "goes" : "no longer goes",
                           *host));
    VEC_EACH (file, &pass->to->supplied)
        if (!policy_supplies(pass->from, file))
            TRY(REPORT(pass, file->origin.label, "%s is %s%s", file->path,
                       pass->forward ? "" : "no longer ", file->content ? "created" : "imported"));
    VEC_EACH (variable, &pass->to->variables)
        TRY(report_variable(pass, variable));
    return containers ? report_lists(pass) : 0;
}

/*
 * A secret allows its host unless a method rule names it, so dropping such a rule can widen. A
 * wildcard stays allowed for the names that no method rule has.
 */
static int read_with_secrets(struct policy *policy, const struct caller *caller, claims *out)
{
    claims written = {0};
    struct claim host;

    TRY(claims_read(policy, caller, &written));
    VEC_EACH (secret, &policy->secrets) {
        VEC_EACH (to, &secret->to) {
            bool named = false;

            TRY(host_claim(*to, &host));
            VEC_EACH (claim, &written)
                named |= claim->rule->kind == RULE_NET_ALLOW && claim->host.path &&
                         claims_share_name(claim, &host) &&
                         claim->host.url.wildcard >= host.host.url.wildcard;
            if (!named)
                TRY(VEC_PUSH(policy->arena, &policy->rules,
                             (struct rule){RULE_NET_ALLOW, *to, secret->origin}));
        }
    }
    return claims_read(policy, caller, out);
}

/* Below a secret's wildcard, a name whose last method rule goes is opened whole. */
static int report_opened(const struct pass *pass)
{
    struct claim host;

    VEC_EACH (lost, pass->from_claims) {
        bool opened = false;

        if (lost->rule->kind != RULE_NET_ALLOW || !lost->host.path)
            continue;
        VEC_EACH (secret, &pass->to->secrets)
            VEC_EACH (to, &secret->to)
                opened |= host_claim(*to, &host) == 0 && host.host.url.wildcard &&
                          claims_share_name(&host, lost);
        VEC_EACH (kept, pass->to_claims)
            opened &= !(kept->rule->kind == RULE_NET_ALLOW && kept->host.path &&
                        kept->host.url.wildcard >= lost->host.url.wildcard &&
                        claims_share_name(kept, lost));
        if (opened)
            TRY(REPORT(pass, lost->rule->origin.label, "%s %s, a secret %s that whole host",
                       pass->forward ? "without" : "with", lost->rule->text,
                       pass->forward ? "allows" : "no longer allows"));
    }
    return 0;
}

int policy_compare(struct policy *old, struct policy *next, const struct caller *caller,
                   bool containers, findings *out)
{
    claims old_claims = {0}, next_claims = {0};
    const struct pass forward = {old->arena, old, next, &old_claims, &next_claims, true, out};
    const struct pass back = {old->arena, next, old, &next_claims, &old_claims, false, out};

    TRY(read_with_secrets(old, caller, &old_claims));
    TRY(read_with_secrets(next, caller, &next_claims));
    TRY(report_opened(&forward));
    TRY(run_pass(&forward, containers));
    TRY(report_opened(&back));
    return run_pass(&back, containers);
}
