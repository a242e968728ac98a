/* Says for each rule, limit and promise what holds it here, and what is left open. */
#include "policy/plan.h"

#define AUDITED "in audit mode it is reported and not enforced"
#define NO_CGROUP_REMEDY "run as root, or in a delegated cgroup (systemd-run --user --scope)"

static const char *file_enforcer(const struct host *host)
{
    if (host->bpf_lsm)
        return "mounts, bpf-lsm";
    return host->landlock ? "mounts, landlock" : "mounts";
}

static int add_hold(struct plan *plan, struct hold hold)
{
    if (hold.limit && hold.status == STATUS_ENFORCED)
        hold.status = STATUS_PARTIAL;
    return VEC_PUSH(plan->arena, &plan->holds, hold);
}

static const char *proxy_limit(const struct plan *plan)
{
    if (!plan->resolved.network.proxy ||
        (plan->egress.rules.count == 0 && !policy_audits(plan->policy)))
        return NULL;
    return "HTTPS_PROXY resolves names again, and may reach another address than the one judged";
}

static bool is_audited(const struct plan *plan, const struct rule *rule)
{
    return policy_audits(plan->policy) && rule->origin.layer != LAYER_BASELINE &&
           (rule->kind == RULE_NET_DENY || (rule_restricts(rule->kind) && plan->host->bpf_lsm));
}

int plan_hold_rule(struct plan *plan, const struct rule *rule)
{
    const struct host *host = plan->host;
    struct hold hold = {.origin = rule->origin,
                        .rule = policy_rule_number(plan->policy, rule),
                        .key = rule_kind_key(rule->kind),
                        .text = rule->text,
                        .enforcer = file_enforcer(host)};

    if (rule_is_net(rule->kind))
        hold.enforcer =
            host->bpf_net && !host_rule_is(rule->text) ? "cgroup-bpf, gateway" : "gateway";
    if (rule->kind == RULE_NET_DENY && !host_rule_is(rule->text))
        hold.limit = proxy_limit(plan);
    if (rule_restricts(rule->kind))
        hold.enforcer = host->bpf_lsm ? "bpf-lsm" : "mounts";
    if (rule_restricts(rule->kind) && !host->bpf_lsm)
        hold.limit = "without BPF-LSM it covers only the files present at the start, until the "
                     "host replaces one";
    VEC_EACH (gap, &plan->resolved.gaps)
        if (gap->rule == hold.rule && !(gap->without_lsm && host->bpf_lsm))
            hold.limit = gap->limit;
    if (is_audited(plan, rule))
        hold.limit = AUDITED;
    return add_hold(plan, hold);
}

/* The baseline has many rules under one name; a receipt needs each name once. */
static bool is_worth_listing(const struct plan *plan, const struct rule *rule)
{
    if (rule->origin.layer != LAYER_BASELINE)
        return true;
    if (rule->kind >= RULE_SYSTEM_PROGRAMS)
        return false;
    VEC_EACH (path, &plan->resolved.paths)
        if (path->rule == policy_rule_number(plan->policy, rule) && path->effects)
            return true;
    return false;
}

static struct hold setting_hold(const struct plan *plan, enum setting_id id, const char *enforcer)
{
    const struct setting *setting = &plan->policy->settings[id];

    return (struct hold){.origin = setting->origin,
                         .key = setting_key(id),
                         .text = setting->text,
                         .enforcer = enforcer};
}

static int hold_limits(struct plan *plan)
{
    const bool *has = plan->host->controllers;
    struct hold memory = setting_hold(plan, SETTING_MEMORY, "cgroup");
    struct hold pids = setting_hold(plan, SETTING_PIDS, "cgroup");
    struct hold cpus = setting_hold(plan, SETTING_CPUS, "cgroup");

    if (!memory.text) {
        memory.origin = (struct origin){LAYER_BASELINE, "baseline:memory"};
        memory.text = "half of the host's";
    }
    if (!has[CONTROLLER_MEMORY]) {
        memory.enforcer = "rlimit";
        memory.limit = "without a cgroup it bounds the private memory of each process, not their "
                       "sum; " NO_CGROUP_REMEDY;
    }
    if (!has[CONTROLLER_PIDS]) {
        pids.enforcer = "rlimit";
        pids.limit = "without a cgroup an rlimit bounds the count, and reaching it is not "
                     "reported; " NO_CGROUP_REMEDY;
    }
    if (!has[CONTROLLER_CPU] && plan->limits.timeout) {
        cpus.enforcer = "rlimit";
        cpus.limit = "without a cgroup each process gets that share of the timeout as CPU "
                     "time; " NO_CGROUP_REMEDY;
    } else if (!has[CONTROLLER_CPU]) {
        cpus.enforcer = "none";
        cpus.status = STATUS_UNSUPPORTED;
        cpus.limit = "there is no cpu cgroup; add a timeout, or " NO_CGROUP_REMEDY;
    }
    TRY(add_hold(plan, memory));
    TRY(add_hold(plan, pids));
    if (plan->limits.cpus)
        TRY(add_hold(plan, cpus));
    TRY(add_hold(plan, setting_hold(plan, SETTING_DISK, "tmpfs")));
    return plan->limits.timeout ? add_hold(plan, setting_hold(plan, SETTING_TIMEOUT, "supervisor"))
                                : 0;
}

static int hold_gateway(struct plan *plan)
{
    const struct policy *policy = plan->policy;

    VEC_EACH (secret, &policy->secrets)
        TRY(add_hold(plan, (struct hold){.origin = secret->origin,
                                         .key = "secrets",
                                         .text = secret->name,
                                         .enforcer = "gateway"}));
    if (!policy->settings[SETTING_UPLOAD].text)
        return 0;
    return add_hold(plan, setting_hold(plan, SETTING_UPLOAD, "gateway"));
}

static int hold_mode(struct plan *plan)
{
    struct hold mode =
        setting_hold(plan, SETTING_MODE, plan->host->bpf_lsm ? "bpf-lsm, gateway" : "gateway");

    mode.limit = plan->host->bpf_lsm
                     ? "audit mode lets through what the rules refuse; mounts and the metadata "
                       "block still hold"
                     : "audit mode lets through what network rules refuse; without BPF-LSM, file "
                       "and exec rules still hold and are not reported";
    return policy_audits(plan->policy) ? add_hold(plan, mode) : 0;
}

static int hold_promise(struct plan *plan, const char *label, const char *text,
                        const char *enforcer, const char *limit)
{
    return add_hold(plan, (struct hold){.origin = {LAYER_BASELINE, label},
                                        .key = "baseline",
                                        .text = text,
                                        .enforcer = enforcer,
                                        .limit = limit});
}

static const char *socket_limit(const struct host *host)
{
    if (host->bpf_lsm)
        return NULL;
    if (host->landlock >= LANDLOCK_ABI_SOCKETS)
        return "a named pipe in a read-only grant below a writable folder can be written";
    return "in a read-only grant, only the sockets that listen at the start are masked, and a "
           "named pipe may be writable";
}

static int hold_baseline(struct plan *plan)
{
    const struct host *host = plan->host;
    const char *files = file_enforcer(host);
    struct hold system = setting_hold(plan, SETTING_EXEC_SYSTEM, files);
    bool audits = policy_audits(plan->policy);

    if (!host->bpf_lsm && !policy_value(plan->policy, SETTING_EXEC_SYSTEM))
        system.limit = "without BPF-LSM a program inside a library folder can still be run "
                       "through the dynamic loader";
    if (host->bpf_lsm && audits)
        system.limit = AUDITED;
    TRY(add_hold(plan, system));
    TRY(hold_promise(plan, "baseline:kernel", "no privilege, and a small kernel surface",
                     "namespaces, seccomp", NULL));
    TRY(hold_promise(plan, "baseline:files", "only granted paths are seen, changed and run", files,
                     host->bpf_lsm || host->landlock
                         ? NULL
                         : "with neither BPF-LSM nor Landlock, mounts alone hold it"));
    TRY(hold_promise(plan, "baseline:sockets", "no socket or pipe of the host without write", files,
                     socket_limit(host)));
    TRY(hold_promise(plan, "baseline:network", "nothing leaves unless listed; metadata never",
                     host->bpf_net ? "namespace, cgroup-bpf" : "namespace",
                     proxy_limit(plan)
                         ?: audits ? "in audit mode only the metadata block holds"
                                   : NULL));
    if (!host->bpf_lsm && plan->resolved.writable.count)
        TRY(hold_promise(
            plan, "baseline:setuid", "nothing that it writes is setuid or setgid", "seccomp",
            "a writable file that is setuid already can be changed through a shared mapping"));
    if (policy_needs_gateway(plan->policy))
        TRY(hold_promise(plan, "baseline:gateway", "the gateway has no privilege and no files",
                         host->landlock ? "seccomp, landlock" : "seccomp",
                         host->landlock ? NULL : "without Landlock it can read its user's files"));
    if (!plan->resolved.git)
        return 0;
    return hold_promise(plan, "baseline:git-nested",
                        "nothing new makes the host's git run a program", files,
                        "left open: the hooks and settings of a repository that the command makes "
                        "or that lies inside another, and any script that existing ones call");
}

static int list_unobserved(struct plan *plan)
{
    const struct host *host = plan->host;
    const char *without_gateway =
        host->bpf_net ? "lookups of names, which fail without an event until a host is allowed"
                      : "network denials, which the empty namespace makes without an event";
    const char *kinds[] = {
        host->bpf_lsm ? "denials by mounts: a path that is not granted, a write to a read-only "
                        "grant, a program in a private folder"
                      : "file and exec denials, which mounts and Landlock make without an event",
        policy_needs_gateway(plan->policy) ? NULL : without_gateway,
        "system calls that seccomp refuses",
    };

    ARRAY_EACH (kind, kinds)
        if (*kind)
            TRY(VEC_PUSH(plan->arena, &plan->unobserved, *kind));
    return 0;
}

int plan_holds(struct plan *plan)
{
    TRY(hold_mode(plan));
    VEC_EACH (rule, &plan->policy->rules)
        if (is_worth_listing(plan, rule))
            TRY(plan_hold_rule(plan, rule));
    TRY(hold_limits(plan));
    TRY(hold_gateway(plan));
    TRY(hold_baseline(plan));
    return list_unobserved(plan);
}
