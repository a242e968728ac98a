#include "plan/plan.h"

#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "policy/compile/compile.h"
#include "policy/compile/decide.h"

int plan_compile(struct policy *policy, const struct caller *caller, const struct request *request,
                 struct plan *out)
{
    struct plan plan = {.arena = policy->arena,
                        .policy = policy,
                        .caller = caller,
                        .traits = policy_traits(policy)};
    struct request whole = *request;

    TRY(compile_names(plan.arena, policy, &plan.egress));
    whole.egress = &plan.egress;
    TRY(UNLESS_SHORT(resolve(policy, caller, &whole, &plan.resolved)));
    TRY(compile(plan.arena, &plan.resolved.paths, policy, &plan.table));
    if (!policy->learns && !decide_path(&plan.table, plan.resolved.cwd, BLY_READ).allowed)
        plan.resolved.cwd = WORKSPACE;
    TRY(compile_labels(plan.arena, policy, &plan.table, &plan.egress));
    plan.memory_files_run = policy_value(policy, SETTING_EXEC_WRITABLE) ||
                            policy_value(policy, SETTING_PROJECT) ||
                            (request->image.writable && policy_value(policy, SETTING_EXEC_SYSTEM));
    plan.review.wanted = request->review;
    *out = plan;
    return 0;
}

bool plan_denies(const struct plan *plan, const char *path)
{
    struct bly_verdict verdict = decide_path(&plan->table, path, BLY_READ);

    return !verdict.allowed && policy_rule(plan->policy, verdict.rule);
}

bool plan_is_runtimes_own(const struct plan *plan, const char *path)
{
    ARRAY_EACH (folder, policy_traits(plan->policy)->supplied)
        if (*folder && path_within(path, *folder))
            return plan->traits->has_guest || !path_within(path, "/dev/shm");
    return false;
}

/* The host's LSMs do not see what a process does under a kernel of its own. */
static int fit_host(struct plan *plan, const struct host *host)
{
    struct host *fitted = arena_alloc(plan->arena, 1, sizeof(*fitted));

    NEED(fitted);
    *fitted = *host;
    fitted->helpers_have_landlock = host->landlock;
    if (plan->traits->own_kernel)
        fitted->bpf_lsm = false;
    /* A guest's file server is a process like any other. */
    if (has_user_space_kernel(plan->traits))
        fitted->landlock = 0;
    plan->host = fitted;
    return 0;
}

int plan_for_host(struct plan *plan, const struct host *host)
{
    const struct policy *policy = plan->policy;

    TRY(fit_host(plan, host));
    plan->limits = (struct limits){
        .memory = policy_value(policy, SETTING_MEMORY) ?: host->memory / 2,
        .cpus = policy_value(policy, SETTING_CPUS),
        .pids = policy_value(policy, SETTING_PIDS),
        .disk = policy_value(policy, SETTING_DISK),
        .timeout = policy_value(policy, SETTING_TIMEOUT),
    };
    TRY(UNLESS_SHORT(plan_mounts(plan)));
    TRY(plan_cgroup_mounts(plan));
    plan->host_limits = plan->limits;
    if (plan->traits->has_guest)
        plan_machine_size(plan);
    if (plan->review.wanted)
        TRY(plan_review(plan));
    return UNLESS_SHORT(plan_rule_statuses(plan));
}

int plan_report(const struct plan *plan, uint16_t rule, const char *limit, mount_report *report)
{
    const struct rule *written = policy_rule(plan->policy, rule);

    /* The mounts that only pin or protect a path lie in a grant, whose limit it is. */
    if (!written || rule_restricts(written->kind))
        return 0;
    return VEC_PUSH(plan->arena, report,
                    (struct mount_finding){written->origin.label, written->text, limit});
}

static int accept_statuses(const struct policy *policy, const rule_statuses *statuses)
{
    bool strict = policy_value(policy, SETTING_STRICT);

    VEC_EACH (assessed, statuses) {
        const char *asker = rule_status_asked_by(assessed);

        if (!asker)
            continue;
        if (assessed->status == STATUS_UNSUPPORTED)
            return fail(ENOTSUP, "%s: unsupported here: %s", asker, assessed->limit);
        if (assessed->status == STATUS_PARTIAL && strict)
            return fail(ENOTSUP, "%s: strict refuses a rule that is partial here: %s", asker,
                        assessed->limit);
    }
    return 0;
}

int plan_accept(const struct plan *plan)
{
    return accept_statuses(plan->policy, &plan->statuses);
}

int plan_accept_report(const struct plan *plan, const mount_report *report, rule_statuses *out)
{
    rule_statuses all = {0};

    VEC_EACH (planned, &plan->statuses) {
        struct rule_status status = *planned;

        VEC_EACH (finding, report) {
            if (status.rule && status.status != STATUS_UNSUPPORTED &&
                text_is(status.origin.label, finding->label) &&
                text_is(status.text, finding->text)) {
                status.status = STATUS_PARTIAL;
                status.limit = finding->limit;
            }
        }
        TRY(VEC_PUSH(plan->arena, &all, status));
    }
    *out = all;
    return accept_statuses(plan->policy, out);
}

const char *status_name(enum status status)
{
    if (status == STATUS_ENFORCED)
        return "enforced";
    return status == STATUS_PARTIAL ? "partial" : "unsupported";
}
