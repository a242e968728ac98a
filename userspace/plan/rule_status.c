/* Says for each rule, limit and promise what holds it here, and what is left open. */
#include "plan/plan.h"
#include "plan/resolve/host_settings.h"

#define AUDITED "in audit mode it is reported and not enforced"
#define GIT_OPEN_MEANWHILE                                                                         \
    "until the task ends, and not with --review, the host's git obeys a repository that the task " \
    "makes, or one in a hidden folder, inside another or more than three folders down, if you "    \
    "run git in it or it lies at a gitlink"

static const char *file_enforcer(const struct host *host)
{
    if (host->bpf_lsm)
        return "mounts, bpf-lsm";
    return host->landlock ? "mounts, landlock" : "mounts";
}

static int add_status(struct plan *plan, struct rule_status status)
{
    if (status.limit && status.status == STATUS_ENFORCED)
        status.status = STATUS_PARTIAL;
    return VEC_PUSH(plan->arena, &plan->statuses, status);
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
           (rule->kind == RULE_NET_DENY || (rule_restricts(rule->kind) && plan_has_lsm(plan)));
}

static const struct path_rule *find_supplied(const struct plan *plan, const struct rule *rule,
                                             const path_rules *runtimes)
{
    VEC_EACH (path, runtimes)
        if (rule->origin.layer != LAYER_BASELINE &&
            path->rule == policy_rule_number(plan->policy, rule))
            return path;
    return NULL;
}

/* BPF-LSM needs no mount to restrict a path, but a grant of the host's always does. */
static bool needs_mount(const struct plan *plan, const struct rule *rule,
                        const struct path_rule *path)
{
    if (rule_restricts(rule->kind))
        return !plan_has_lsm(plan);
    return !plan->traits->has_guest || place_is_host(path->place);
}

static bool is_open(const struct plan *plan, const struct gap *gap)
{
    return !(gap->without_lsm && plan->host->bpf_lsm);
}

/* `runtimes` are the rules on paths that the substrate's runtime supplies. */
static int assess_rule(struct plan *plan, const struct rule *rule, const path_rules *runtimes)
{
    const struct host *host = plan->host;
    struct rule_status status = {.origin = rule->origin,
                                 .rule = policy_rule_number(plan->policy, rule),
                                 .key = rule_kind_key(rule->kind),
                                 .text = rule->text,
                                 .enforcer = file_enforcer(host),
                                 .guards = rule->origin.layer == LAYER_BASELINE &&
                                           rule_restricts(rule->kind)};

    if (rule_is_net(rule->kind))
        NEED(status.enforcer =
                 host_rule_is(rule->text) || !host->bpf_net
                     ? "gateway"
                     : arena_printf(plan->arena, "%s, gateway", plan->traits->addresses));
    if (rule->kind == RULE_NET_DENY && !host_rule_is(rule->text))
        status.limit = proxy_limit(plan);
    if (rule_restricts(rule->kind))
        status.enforcer = host->bpf_lsm        ? "bpf-lsm"
                          : plan_has_lsm(plan) ? "mounts, guest"
                                               : "mounts";
    if (rule_restricts(rule->kind) && !host->bpf_lsm)
        status.limit = plan->traits->restrictions ?: "without BPF-LSM " PRESENT_FILES;
    VEC_EACH (gap, &plan->resolved.gaps)
        if (gap->rule == status.rule && is_open(plan, gap))
            status.limit = gap->limit;
    const struct path_rule *supplied = find_supplied(plan, rule, runtimes);
    if (supplied && plan->traits->has_guest && rule_restricts(rule->kind))
        status.limit = ONLY_GUEST("it in /proc, /dev and /sys");
    if (is_audited(plan, rule))
        status.limit = AUDITED;
    if (supplied && needs_mount(plan, rule, supplied)) {
        status.status = STATUS_UNSUPPORTED;
        status.limit = "the runtime supplies that folder itself; use the native substrate";
    }
    return add_status(plan, status);
}

int plan_assess_rule(struct plan *plan, const struct rule *rule)
{
    return assess_rule(plan, rule, &(path_rules){0});
}

/* The baseline has many rules under one name; a receipt needs each name once. */
static bool is_worth_listing(const struct plan *plan, const struct rule *rule)
{
    if (rule->origin.layer != LAYER_BASELINE && !hides_present_files(rule))
        return true;
    if (rule->kind >= RULE_SYSTEM_PROGRAMS)
        return false;
    VEC_EACH (path, &plan->resolved.paths)
        if (path->rule == policy_rule_number(plan->policy, rule) && path->effects)
            return true;
    return false;
}

static struct rule_status setting_status(const struct plan *plan, enum setting_id id,
                                         const char *enforcer)
{
    const struct setting *setting = &plan->policy->settings[id];

    return (struct rule_status){.origin = setting->origin,
                                .key = setting_key(id),
                                .text = setting->text,
                                .enforcer = enforcer};
}

/* Only a level gives memory and CPU limits that the user did not write. */
static int note_level(struct plan *plan, struct rule_status *limit)
{
    const struct origin *level = &plan->policy->settings[SETTING_LEVEL].origin;

    if (limit->text && !rule_status_is_written(limit))
        NEED(limit->implied_by =
                 arena_printf(plan->arena, "%s (%s %s)", level->label, limit->key, limit->text));
    return 0;
}

static int assess_limits(struct plan *plan)
{
    const bool *has = plan->host->controllers;
    struct rule_status memory = setting_status(plan, SETTING_MEMORY, "cgroup");
    struct rule_status pids = setting_status(plan, SETTING_PIDS, "cgroup");
    struct rule_status cpus = setting_status(plan, SETTING_CPUS, "cgroup");

    TRY(note_level(plan, &memory));
    TRY(note_level(plan, &cpus));
    if (!memory.text) {
        memory.origin = (struct origin){LAYER_BASELINE, "baseline:memory"};
        memory.text =
            plan->traits->has_guest ? "half of the host's, up to 2G" : "half of the host's";
    }
    if (plan->traits->has_guest) {
        memory.enforcer = has[CONTROLLER_MEMORY] ? "microvm, cgroup" : "microvm";
    } else if (!has[CONTROLLER_MEMORY] && !policy_value(plan->policy, SETTING_MEMORY)) {
        memory.enforcer = "none";
        memory.status = STATUS_UNSUPPORTED;
        memory.limit =
            "there is no memory cgroup; give --memory for an rlimit, or " NO_CGROUP_REMEDY;
    } else if (!has[CONTROLLER_MEMORY]) {
        memory.enforcer = "rlimit";
        memory.limit = plan->traits->memory_without_cgroup
                           ?: "without a cgroup it bounds the private memory that each process "
                              "reserves, not their sum; " NO_CGROUP_REMEDY;
    }
    if (!has[CONTROLLER_PIDS]) {
        pids.enforcer = "rlimit";
        pids.limit = "without a cgroup an rlimit bounds the count, and reaching it is not "
                     "reported; " NO_CGROUP_REMEDY;
    }
    if (!has[CONTROLLER_PIDS] && plan->resolved.other_users)
        pids.limit = "without a cgroup an rlimit bounds the count for each of the sandbox's users, "
                     "and reaching it is not reported; " NO_CGROUP_REMEDY;
    if (plan->traits->pids) {
        pids.enforcer = substrate_name(policy_substrate(plan->policy));
        pids.limit = plan->traits->pids;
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
    TRY(add_status(plan, memory));
    TRY(add_status(plan, pids));
    if (plan->limits.cpus)
        TRY(add_status(plan, cpus));
    TRY(add_status(
        plan, setting_status(plan, SETTING_DISK, plan->resolved.image.on_disk ? "ext4" : "tmpfs")));
    return plan->limits.timeout
               ? add_status(plan, setting_status(plan, SETTING_TIMEOUT, "supervisor"))
               : 0;
}

static bool has_read_only_grant(const struct plan *plan)
{
    VEC_EACH (rule, &plan->resolved.paths)
        if (rule->place == PLACE_GRANT && !resolved_is_writable(&plan->resolved, rule->path))
            return true;
    return false;
}

static int assess_root(struct plan *plan)
{
    struct rule_status root = setting_status(plan, SETTING_AS_ROOT, "namespaces, seccomp");

    if (!plan->resolved.other_users)
        root.limit = "you have no subordinate ids, so root is the only user: chown and su fail, as "
                     "do packages that use them, and apt needs -o APT::Sandbox::User=root; install "
                     "the package uidmap, and have a range in /etc/subuid and /etc/subgid";
    else if (!caller_is_root(plan->caller) && has_read_only_grant(plan))
        root.limit = "in a grant for reading, root can read your files and those of your "
                     "subordinate ids whatever their modes";
    return policy_is_root(plan->policy) ? add_status(plan, root) : 0;
}

static int assess_layer(struct plan *plan)
{
    const struct image *image = &plan->resolved.image;
    bool is_written = policy_value(plan->policy, SETTING_WRITABLE_ROOT);
    struct rule_status layer =
        setting_status(plan, is_written ? SETTING_WRITABLE_ROOT : SETTING_SNAPSHOT, "overlay");

    if (!image->on_disk && !plan->host->tmpfs_attributes)
        layer.limit =
            "before Linux 6.6 a layer in memory cannot remove a folder that it started with, or "
            "put "
            "a folder in another file's place, which fails with an I/O error; with sudo and a loop "
            "device the layer is on disk";
    return layer.text && (image->writable || image->restores) ? add_status(plan, layer) : 0;
}

static int assess_secret(struct plan *plan, const struct secret_rule *secret)
{
    struct rule_status status = {
        .origin = secret->origin, .key = "secrets", .text = secret->name, .enforcer = "gateway"};

    VEC_EACH (gap, &plan->resolved.gaps)
        if (gap->secret == secret->name && is_open(plan, gap))
            status.limit = gap->limit;
    return add_status(plan, status);
}

static int assess_gateway(struct plan *plan)
{
    const struct policy *policy = plan->policy;

    VEC_EACH (secret, &policy->secrets)
        TRY(assess_secret(plan, secret));
    if (!policy->settings[SETTING_UPLOAD].text)
        return 0;
    return add_status(plan, setting_status(plan, SETTING_UPLOAD, "gateway"));
}

static int assess_mode(struct plan *plan)
{
    struct rule_status mode =
        setting_status(plan, SETTING_MODE, plan_has_lsm(plan) ? "bpf-lsm, gateway" : "gateway");

    mode.limit = plan_has_lsm(plan)
                     ? "audit mode lets through what the rules refuse; mounts and the metadata "
                       "block still hold"
                     : "audit mode lets through what network rules refuse; without BPF-LSM, file "
                       "and exec rules still hold and are not reported";
    return policy_audits(plan->policy) ? add_status(plan, mode) : 0;
}

static int assess_promise(struct plan *plan, const char *label, const char *text,
                          const char *enforcer, const char *limit)
{
    return add_status(plan, (struct rule_status){.origin = {LAYER_BASELINE, label},
                                                 .key = "baseline",
                                                 .text = text,
                                                 .enforcer = enforcer,
                                                 .limit = limit});
}

static const char *socket_limit(const struct plan *plan)
{
    const struct host *host = plan->host;

    /* A guest's file server neither connects to a socket nor opens a pipe. */
    if (plan_has_lsm(plan))
        return NULL;
    if (plan->traits->sockets)
        return plan->traits->sockets;
    if (host->landlock >= LANDLOCK_ABI_SOCKETS)
        return "a named pipe in a read-only grant below a writable folder can be written";
    return "in a read-only grant, only the sockets that listen at the start are masked, and a "
           "named pipe may be writable";
}

static const char *files_limit(const struct plan *plan)
{
    const struct host *host = plan->host;

    if (plan->traits->has_guest)
        return plan->traits->system_programs;
    if (plan->traits->own_kernel)
        return host->links_by_descriptor ? NULL : plan->traits->without_links;
    if (host->bpf_lsm || host->landlock)
        return NULL;
    return "with neither BPF-LSM nor Landlock, mounts alone hold it";
}

static int assess_system_programs(struct plan *plan)
{
    const struct host *host = plan->host;
    struct rule_status system = setting_status(plan, SETTING_EXEC_SYSTEM, file_enforcer(host));

    if (!host->bpf_lsm && !policy_value(plan->policy, SETTING_EXEC_SYSTEM))
        system.limit = plan->traits->system_programs
                           ?: "without BPF-LSM a program inside a library folder can still be run "
                              "through the dynamic loader";
    if (plan_has_lsm(plan) && policy_audits(plan->policy))
        system.limit = AUDITED;
    return add_status(plan, system);
}

static int assess_network(struct plan *plan)
{
    bool landlock = plan->host->helpers_have_landlock;
    const char *enforcer = arena_printf(plan->arena, "namespace, %s", plan->traits->addresses);
    const char *audited =
        policy_audits(plan->policy) ? "in audit mode only the metadata block holds" : NULL;

    NEED(enforcer);
    TRY(assess_promise(plan, "baseline:network", "nothing leaves unless listed; metadata never",
                       plan->host->bpf_net ? enforcer : "namespace", proxy_limit(plan) ?: audited));
    if (!policy_needs_gateway(plan->policy))
        return 0;
    return assess_promise(plan, "baseline:gateway", "the gateway has no privilege and no files",
                          landlock ? "seccomp, landlock" : "seccomp",
                          landlock ? NULL : "without Landlock it can read its user's files");
}

static int assess_git_settings(struct plan *plan)
{
    const struct resolved_git *git = &plan->resolved.git;
    const char *files = file_enforcer(plan->host), *limit;

    if (git->left_out)
        TRY(assess_promise(plan, "baseline:git-user", "your own git settings apply", "bailey-git",
                           git->left_out));
    if (!git->unread)
        return 0;
    NEED(limit = arena_printf(plan->arena,
                              "not all of git's settings are known, so the hooks and files that "
                              "the rest name are not protected: %s",
                              git->unread));
    return add_status(plan,
                      (struct rule_status){.origin = {LAYER_BASELINE, "baseline:git-settings"},
                                           .key = "baseline",
                                           .text = "what git's settings name is protected too",
                                           .enforcer = files,
                                           .limit = limit,
                                           .implied_by = "baseline:git-settings"});
}

static int assess_git(struct plan *plan)
{
    const char *unviewed = plan->resolved.git.unviewed;
    const char *limit = plan->review.wanted ? NULL : GIT_OPEN_MEANWHILE;

    TRY(assess_git_settings(plan));
    if (!plan->resolved.writable.count)
        return 0;
    if (unviewed)
        NEED(limit =
                 arena_printf(plan->arena,
                              "%s. So is %s, whose config is read-only: it has no private view, "
                              "since it is not yours or has parts that are symlinks",
                              GIT_OPEN_MEANWHILE, unviewed));
    return assess_promise(plan, "baseline:git-nested",
                          "nothing new makes the host's git run a program", "bailey-git", limit);
}

static int assess_kernel(struct plan *plan)
{
    const struct setting *level = &plan->policy->settings[SETTING_LEVEL];
    struct rule_status kernel = {.origin = {LAYER_BASELINE, "baseline:kernel"},
                                 .key = "baseline",
                                 .text = "no privilege, and a small kernel surface",
                                 .enforcer = plan->traits->isolation};

    if (plan->machine.emulated) {
        kernel.enforcer = "emulator, namespaces, seccomp";
        kernel.implied_by = plan->policy->settings[SETTING_SUBSTRATE].origin.label;
        NEED(kernel.limit = arena_printf(
                 plan->arena, "the machine is emulated, which is slow and no hardware boundary: %s",
                 plan->host->no_kvm));
    }
    if (level->value == LEVEL_CRITICAL && (plan->machine.emulated || !plan->traits->has_guest)) {
        kernel.status = STATUS_UNSUPPORTED;
        kernel.implied_by = level->origin.label;
        NEED(kernel.limit = arena_printf(plan->arena, "the level critical needs %s%s",
                                         plan->traits->has_guest ? "KVM, and " : "the substrate ",
                                         plan->traits->has_guest ? plan->host->no_kvm : "microvm"));
    }
    return add_status(plan, kernel);
}

static int assess_baseline(struct plan *plan)
{
    const struct host *host = plan->host;
    const char *files = file_enforcer(host);

    TRY(assess_system_programs(plan));
    TRY(assess_kernel(plan));
    TRY(assess_promise(plan, "baseline:files", "only granted paths are seen, changed and run",
                       files, files_limit(plan)));
    TRY(assess_promise(plan, "baseline:sockets", "no socket or pipe of the host without write",
                       files, socket_limit(plan)));
    TRY(assess_network(plan));
    if (!host->bpf_lsm && plan->resolved.writable.count)
        TRY(assess_promise(
            plan, "baseline:setuid", "nothing that it writes is setuid or setgid", "seccomp",
            "a writable file that is setuid already can be changed through a shared mapping"));
    if (plan->resolved.writable.count && policy_value(plan->policy, SETTING_PROTECT_SETTINGS))
        TRY(assess_promise(plan, "baseline:new-settings",
                           "no setting that the host runs is left made or changed", "bailey-git",
                           plan->review.wanted ? NULL
                           : host->bpf_lsm     ? HOST_SETTINGS_MEANWHILE
                                               : HOST_SETTINGS_REPLACED));
    return assess_git(plan);
}

static int list_unobserved(struct plan *plan)
{
    const struct host *host = plan->host;
    const char *without_gateway =
        host->bpf_net ? "lookups of names, which fail without an event until a host is allowed"
                      : "network denials, which the empty namespace makes without an event";
    const char *kinds[] = {
        plan->traits->has_guest ? "denials by mounts: a path that is not granted"
        : host->bpf_lsm ? "denials by mounts: a path that is not granted, a write to a read-only "
                          "grant, a program in a private folder"
                        : "file and exec denials, which mounts and Landlock make without an event",
        policy_needs_gateway(plan->policy) ? NULL : without_gateway,
        has_user_space_kernel(plan->traits)
            ? "system calls that seccomp refuses"
            : "system calls that need privilege, or that seccomp presents as missing",
    };

    ARRAY_EACH (kind, kinds)
        if (*kind)
            TRY(VEC_PUSH(plan->arena, &plan->unobserved, *kind));
    return 0;
}

int plan_rule_statuses(struct plan *plan)
{
    path_rules runtimes = {0};

    VEC_EACH (path, &plan->resolved.paths)
        if (path->effects && plan_is_runtimes_own(plan, path->path))
            TRY(VEC_PUSH(plan->arena, &runtimes, *path));
    TRY(assess_mode(plan));
    VEC_EACH (rule, &plan->policy->rules)
        if (is_worth_listing(plan, rule))
            TRY(assess_rule(plan, rule, &runtimes));
    TRY(assess_limits(plan));
    TRY(assess_layer(plan) ?: assess_root(plan));
    TRY(assess_gateway(plan));
    TRY(assess_baseline(plan));
    return list_unobserved(plan);
}
