#include "author/lint.h"

#include "author/cover.h"
#include "author/sensitive.h"
#include "base/home_path.h"
#include "base/path.h"
#include "base/text.h"
#include "netrules/secret_source.h"
#include "policy/compile/decide.h"
#include "policy/preset.h"

#define ENGINE "a container engine's socket, which is root on the host"
#define KEYS "which holds credentials"
#define RUNS "from which the host runs code"

struct linter {
    const struct plan *plan;
    struct arena *arena;
    claims claims;
    findings *out;
};

#define WARN(linter, kind, origin, ...)                                                            \
    findings_add(                                                                                  \
        (linter)->arena, (linter)->out,                                                            \
        (struct finding){kind, (origin).label, arena_printf((linter)->arena, __VA_ARGS__)})

static const struct hazard {
    const char *path;
    enum bly_effect effect;
    const char *why;
} hazards[] = {
    {"/run/docker.sock", BLY_WRITE, ENGINE},
    {"/run/containerd/containerd.sock", BLY_WRITE, ENGINE},
    {"/run/podman/podman.sock", BLY_WRITE, ENGINE},
    {"/run/crio/crio.sock", BLY_WRITE, ENGINE},
    {"/run/dbus/system_bus_socket", BLY_WRITE, "the host's message bus"},
    {"~/.ssh", BLY_READ, KEYS},
    {"~/.gnupg", BLY_READ, KEYS},
    {"~/.aws", BLY_READ, KEYS},
    {"~/.azure", BLY_READ, KEYS},
    {"~/.config/gcloud", BLY_READ, KEYS},
    {"~/.config/gh", BLY_READ, KEYS},
    {"~/.kube", BLY_READ, KEYS},
    {"~/.docker", BLY_READ, KEYS},
    {"~/.netrc", BLY_READ, KEYS},
    {"~/.git-credentials", BLY_READ, KEYS},
    {"./.env", BLY_READ, KEYS},
    {"/etc/shadow", BLY_READ, KEYS},
    {"~/.bashrc", BLY_WRITE, RUNS},
    {"~/.profile", BLY_WRITE, RUNS},
    {"~/.zshrc", BLY_WRITE, RUNS},
    {"~/.gitconfig", BLY_WRITE, RUNS},
    {"~/.local/bin", BLY_WRITE, RUNS},
    {"~/.config/systemd", BLY_WRITE, RUNS},
    {"/etc", BLY_WRITE, RUNS},
    {"/usr/bin", BLY_WRITE, RUNS},
    {"/usr/local/bin", BLY_WRITE, RUNS},
};

static bool grants_path(const struct rule *rule)
{
    return rule->kind == RULE_READ || rule->kind == RULE_WRITE || rule->kind == RULE_EXEC_ALLOW;
}

/* Asks the compiled table, so that there is no warning where a deny rule covers the hazard. */
static int check_hazard(struct linter *linter, const struct hazard *hazard)
{
    const struct plan *plan = linter->plan;
    const char *path = absolute_path(linter->arena, plan->caller, hazard->path);
    struct location location;

    NEED(path);
    TRY(locate(linter->arena, path, NULL, &location));
    struct bly_verdict verdict = decide_path(&plan->table, location.path, hazard->effect);
    const struct rule *rule = policy_rule(plan->policy, verdict.rule);
    if (!location.type || !verdict.allowed || !rule || rule->origin.layer <= LAYER_PRESET ||
        !resolved_shows(&plan->resolved, location.path))
        return 0;
    VEC_EACH (said, linter->out)
        if (said->rule == rule->origin.label)
            return 0;
    return WARN(linter, "dangerous", rule->origin, "%s opens %s, %s; grant less, or deny that",
                rule->text, hazard->path, hazard->why);
}

/* The grant that shows a path, unless a rule of the user's denies it. */
static const struct rule *find_showing(const struct linter *linter, const char *path)
{
    const struct plan *plan = linter->plan;
    struct bly_verdict verdict = decide_path(&plan->table, path, BLY_READ);
    const struct rule *rule = policy_rule(plan->policy, verdict.rule);

    if (!verdict.allowed && rule && rule->origin.layer > LAYER_BASELINE)
        return NULL;
    VEC_EACH (grant, &plan->resolved.paths)
        if (grant->place == PLACE_GRANT && path_within(path, grant->path) &&
            (rule = policy_rule(plan->policy, grant->rule)) && rule->origin.layer > LAYER_PRESET)
            return rule;
    return NULL;
}

static int check_login(struct linter *linter, const char *profile, const char *from, strings *seen)
{
    struct secret_source source;
    struct home_path parsed;
    struct location file;

    TRY(secret_source_parse(linter->arena, from, &source));
    if (!source.login.file || strings_have(seen, source.login.file))
        return 0;
    TRY(VEC_PUSH(linter->arena, seen, source.login.file));
    TRY(home_path_parse(linter->arena, source.login.file, &parsed));
    const char *path = home_path_on_host(linter->arena, &parsed, linter->plan->caller->home);
    NEED(path);
    TRY(locate(linter->arena, path, NULL, &file));
    const struct rule *rule = file.type ? find_showing(linter, file.path) : NULL;
    if (!rule)
        return 0;
    return WARN(linter, "dangerous", rule->origin,
                "%s shows %s, which holds an agent's credentials; grant less, and let --use %s "
                "bring its settings in",
                rule->text, path, profile);
}

/* The profiles say where each agent keeps its login. */
static int check_logins(struct linter *linter)
{
    strings seen = {0};

    for (const struct preset *preset = presets; preset->name; preset++) {
        struct policy own = {.arena = linter->arena};

        TRY(policy_use_preset(&own, preset->name));
        VEC_EACH (secret, &own.secrets)
            TRY(check_login(linter, preset->name, secret->from, &seen));
    }
    return 0;
}

/* The danger that a rule's text shows, whether or not its path exists on this host. */
static const char *danger_of(const struct linter *linter, const struct claim *claim)
{
    const struct url *url = &claim->host.url;

    if (claim->rule->kind == RULE_NET_ALLOW && claim->names_host)
        return url->wildcard && !strchr(url->name, '.') ? "is a whole top-level domain" : NULL;
    if (claim->rule->kind == RULE_NET_ALLOW)
        return claim->address.prefix == (bly_is_ipv4(&claim->address.network) ? 96 : 0)
                   ? "is every address, private ones too"
                   : NULL;
    if (!grants_path(claim->rule) || claim->by_name || claim->private || claim->pattern)
        return NULL;
    if (text_is(claim->path, "/"))
        return "is every file of the host";
    if (path_within(linter->plan->resolved.home, claim->path))
        return "is your whole home folder, with its keys and settings";
    if (text_has_word("docker.sock containerd.sock podman.sock crio.sock", ' ',
                      path_name(claim->path)))
        return "is " ENGINE;
    return path_is_credential(claim->path) ? "holds credentials; a secret lets a key be used unseen"
                                           : NULL;
}

/* Of two rules that cover each other, the later is the dead one. */
static const struct claim *find_outdoing(const struct linter *linter, const struct claim *claim,
                                         bool *denies)
{
    enum rule_kind kind = claim->rule->kind;
    const struct claim *covering = NULL;

    VEC_EACH (other, &linter->claims) {
        enum rule_kind by = other->rule->kind;

        *denies = kind == RULE_NET_ALLOW ? by == RULE_NET_DENY
                                         : grants_path(claim->rule) && rule_restricts(by) &&
                                               (by != RULE_READONLY || kind == RULE_WRITE);
        if (*denies && claim_spans(other, claim))
            return other;
        if (!covering && other != claim && other->rule->origin.layer > LAYER_PRESET &&
            (by == kind || kind == RULE_READ) && claim_covers(other, claim) &&
            (other < claim || !claim_covers(claim, other)))
            covering = other;
    }
    *denies = false;
    return covering;
}

static bool is_named(const struct linter *linter, const struct claim *deny)
{
    VEC_EACH (rule, &linter->plan->egress.rules) {
        struct claim allow = {.rule = deny->rule, .host = rule->host};

        if (rule->role != EGRESS_DENY && claims_share_name(&allow, deny))
            return true;
    }
    return policy_audits(linter->plan->policy);
}

static bool is_in_reach(const struct plan *plan, const char *path)
{
    VEC_EACH (rule, &plan->resolved.paths)
        if (rule->place != PLACE_NONE &&
            (path_within(path, rule->path) || path_within(rule->path, path)))
            return true;
    return false;
}

static const char *idleness_of(const struct linter *linter, const struct claim *claim)
{
    const struct plan *plan = linter->plan;
    enum rule_kind kind = claim->rule->kind;

    if (kind == RULE_NET_DENY && claim->names_host && !is_named(linter, claim))
        return "denies a host that nothing allows";
    if (rule_is_net(kind) || plan->resolved.image.root)
        return NULL;
    if (claim->by_name)
        return kind == RULE_EXEC_ALLOW && !claim->path ? "is not on PATH, so it allows nothing"
                                                       : NULL;
    if (kind == RULE_READ && !claim->type)
        return "does not exist, so it grants nothing";
    if (rule_restricts(kind) && !is_in_reach(plan, claim->path))
        return "is outside every grant, so it takes nothing from a sandbox";
    return NULL;
}

static int check_claim(struct linter *linter, const struct claim *claim)
{
    const struct rule *rule = claim->rule;
    bool denies;
    const struct claim *other = find_outdoing(linter, claim, &denies);
    const char *why = denies ? NULL : danger_of(linter, claim);

    if (why)
        TRY(WARN(linter, "dangerous", rule->origin, "%s %s", rule->text, why));
    if (other)
        return WARN(linter, "dead", rule->origin, "%s is %s by %s in %s (%s)", rule->text,
                    denies ? "taken away" : "already covered", other->rule->text,
                    rule_kind_key(other->rule->kind), other->rule->origin.label);
    why = idleness_of(linter, claim);
    return why ? WARN(linter, "dead", rule->origin, "%s %s", rule->text, why) : 0;
}

static int check_rest(struct linter *linter)
{
    const struct plan *plan = linter->plan;

    if (policy_audits(plan->policy))
        TRY(WARN(linter, "dangerous", plan->policy->settings[SETTING_MODE].origin,
                 "audit mode lets the command reach any host"));
    VEC_EACH (variable, &plan->policy->variables)
        if (variable->origin.layer == LAYER_FILE && name_looks_like_key(variable->name))
            TRY(WARN(linter, "dangerous", variable->origin,
                     "%s looks like a key, and the command can read it; a secret keeps it outside",
                     variable->name));
    VEC_EACH (rule, &plan->egress.rules) {
        const struct url *url = &rule->host.url;

        if (rule->role == EGRESS_SECRET && !url->wildcard &&
            !egress_decide_connect(&plan->egress, url->name, url_port(url) ?: 443, BLY_TCP).allowed)
            TRY(WARN(linter, "dead", *rule, "the secret is never sent to %s, which is denied",
                     rule->text));
    }
    return 0;
}

int policy_lint(const struct plan *plan, findings *out)
{
    struct linter linter = {.plan = plan, .arena = plan->arena, .out = out};

    ACCESS_FILES_AS(plan->caller->uid, plan->caller->gid);
    TRY(claims_read(plan->policy, plan->caller, &linter.claims));
    VEC_EACH (claim, &linter.claims)
        if (claim->rule->origin.layer > LAYER_PRESET)
            TRY(check_claim(&linter, claim));
    ARRAY_EACH (hazard, hazards)
        TRY(check_hazard(&linter, hazard));
    TRY(check_logins(&linter));
    return check_rest(&linter);
}
