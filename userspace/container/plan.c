/* Decides the status of each part of a policy in a container, and the flags of its binding. */
#include <linux/capability.h>

#include "base/shortage.h"
#include "binding.h"
#include "container/plan.h"
#include "policy/compile/compile.h"

#define CAPABILITY(name) (1ULL << (name))
#define OVER_KERNEL                                                                                \
    (CAPABILITY(CAP_SYS_ADMIN) | CAPABILITY(CAP_SYS_MODULE) | CAPABILITY(CAP_SYS_RAWIO) |          \
     CAPABILITY(CAP_BPF))

#define USE_RUN "or start it with bailey run"

const struct host container_ideal_host = {.bpf_lsm = true, .bpf_net = true};

static const struct origin metadata_block = {LAYER_FLAG, "the metadata block"};

static int add_status(struct plan *plan, struct origin origin, const char *key,
                      const char *enforcer, const char *limit)
{
    return VEC_PUSH(plan->arena, &plan->statuses,
                    (struct rule_status){.origin = origin,
                                         .key = key,
                                         .text = key,
                                         .enforcer = enforcer,
                                         .status = limit ? STATUS_PARTIAL : STATUS_ENFORCED,
                                         .limit = limit});
}

static int refuse(struct plan *plan, struct origin origin, const char *key, const char *remedy)
{
    NEED(remedy);
    TRY(add_status(plan, origin, key, "none", remedy));
    plan->statuses.at[plan->statuses.count - 1].status = STATUS_UNSUPPORTED;
    return 0;
}

static const char *setting_remedy(const struct policy *policy, enum setting_id id)
{
    switch (id) {
    case SETTING_LEVEL:
        if (policy_value(policy, id) < LEVEL_HIGH)
            return NULL;
        if (policy_value(policy, id) == LEVEL_CRITICAL)
            return "the critical level needs a microVM, and a hook cannot choose the runtime; use "
                   "medium, " USE_RUN;
        return "the high level needs gVisor, and a hook cannot choose the runtime; use "
               "medium, " USE_RUN;
    case SETTING_SUBSTRATE:
    case SETTING_IMAGE:
    case SETTING_SNAPSHOT:
        return "the runtime and the image are chosen before a hook runs; remove it, " USE_RUN;
    case SETTING_WRITABLE_ROOT:
    case SETTING_AS_ROOT:
        return "a container has the root and the user that its engine gives it; remove "
               "it, " USE_RUN;
    case SETTING_HOME:
        return "a container has the home that its engine gives it; remove it, " USE_RUN;
    case SETTING_MEMORY:
    case SETTING_CPUS:
    case SETTING_PIDS:
    case SETTING_DISK:
    case SETTING_TIMEOUT:
        return "a hook sets no limits; give them to the container engine, " USE_RUN;
    case SETTING_GIT:
    case SETTING_PROJECT:
        return "that preset makes up /etc/gitconfig, which a hook cannot; remove it, " USE_RUN;
    case SETTING_ASK:
        return policy_asks(policy) ? "a container has nobody to ask; remove it, " USE_RUN : NULL;
    case SETTING_PROTECT_SETTINGS:
        /* For the preset that sets it, the reason above says more. */
        if (!policy_value(policy, id) || policy->settings[id].origin.layer == LAYER_PRESET)
            return NULL;
        return "nothing sweeps a container's folders; remove it, " USE_RUN;
    case SETTING_UPLOAD:
        return "a container's uploads are not counted; remove it, " USE_RUN;
    default:
        return NULL;
    }
}

static int refuse_what_needs_a_launcher(struct plan *plan)
{
    const struct policy *policy = plan->policy;

    for (int id = 0; id < SETTING_COUNT; id++) {
        const char *remedy = setting_remedy(policy, id);

        if (remedy && policy->settings[id].origin.layer > LAYER_BASELINE)
            TRY(refuse(plan, policy->settings[id].origin, setting_key(id), remedy));
    }
    VEC_EACH (file, &policy->supplied)
        TRY(refuse(plan, file->origin, file->content ? KEY_CREATE : KEY_IMPORT,
                   "a hook cannot add files; mount them with the container engine, " USE_RUN));
    VEC_EACH (variable, &policy->variables)
        TRY(refuse(plan, variable->origin, "env",
                   "a hook cannot set variables; give them to the container engine, " USE_RUN));
    return 0;
}

bool container_needs_gateway(const struct policy *policy)
{
    VEC_EACH (rule, &policy->rules)
        if (rule_is_net(rule->kind) && host_rule_is(rule->text))
            return true;
    return policy->secrets.count > 0;
}

static int assess_names(struct plan *plan, const struct container_info *container)
{
    const struct policy *policy = plan->policy;
    const char *cause = container->in_pod ? container->no_gateway : "which a hook lacks";
    const char *other_way = container->in_pod ? "" : ", " USE_RUN;

    if (!cause)
        return 0;
    VEC_EACH (secret, &policy->secrets)
        TRY(refuse(plan, secret->origin, "secrets",
                   arena_printf(plan->arena, "secrets need the gateway, %s; remove it%s", cause,
                                other_way)));
    VEC_EACH (rule, &policy->rules)
        if (rule_is_net(rule->kind) && host_rule_is(rule->text))
            TRY(refuse(plan, rule->origin, rule_kind_key(rule->kind),
                       arena_printf(plan->arena, "names need the gateway, %s; list addresses%s",
                                    cause, other_way)));
    return 0;
}

/* The origin of the user's first net rule, or first other rule. With none, `section` stands in. */
static struct origin first_written(const struct policy *policy, bool net, const char *section)
{
    VEC_EACH (rule, &policy->rules)
        if (rule->origin.layer > LAYER_BASELINE && rule_is_net(rule->kind) == net)
            return rule->origin;
    return (struct origin){LAYER_FILE, section};
}

static int assess_files(struct plan *plan, const struct container_info *container)
{
    const char *key = plan->policy->sections & SECTION_FILES ? "files" : "exec";
    struct origin origin = first_written(plan->policy, false, key);

    if (container->own_kernel)
        return refuse(plan, origin, key,
                      "the host's kernel does not see a gVisor container's files; keep only net in "
                      "the policy, or use runc, crun or bailey run --substrate gvisor");
    if (!plan->host->bpf_lsm)
        return refuse(
            plan, origin, key,
            arena_printf(plan->arena,
                         "file and exec rules in a container need BPF-LSM (%s); boot with "
                         "bpf in the kernel's lsm= list, or keep only net in the policy",
                         plan->host->no_lsm));
    if (container->host_mounts)
        return refuse(plan, origin, key,
                      "the container has no root of its own; give it a mount namespace");
    return add_status(
        plan, origin, key, "bpf-lsm",
        container->capabilities & (OVER_KERNEL | CAPABILITY(CAP_SYS_PTRACE))
            ? "CAP_SYS_ADMIN, CAP_SYS_MODULE, CAP_SYS_RAWIO, CAP_SYS_PTRACE or CAP_BPF "
              "can go round file and exec rules; drop them"
            : NULL);
}

bool container_is_privileged(const struct policy *policy, const struct container_info *container)
{
    uint64_t ways_round = OVER_KERNEL | CAPABILITY(CAP_NET_ADMIN);

    if (policy->sections & (SECTION_FILES | SECTION_EXEC))
        ways_round |= CAPABILITY(CAP_SYS_PTRACE);
    return !container->own_kernel && (container->capabilities & ways_round);
}

bool container_needs_tc(const struct container_info *container, const struct host *host)
{
    if (container->own_kernel)
        return container->own_stack;
    return !host->bpf_lsm && (container->capabilities & CAPABILITY(CAP_NET_RAW));
}

static int assess_gvisor(struct plan *plan, const struct container_info *container,
                         struct origin origin)
{
    if (container->own_raw_sockets)
        return refuse(plan, origin, "net",
                      "gVisor's raw sockets could go round it; start runsc without --net-raw");
    if (container->open_link)
        return refuse(
            plan, origin, "net",
            arena_printf(plan->arena,
                         "under gVisor it is held on veths, and %s; connect the container "
                         "by a veth before its hooks run",
                         container->open_link));
    return add_status(plan, origin, "net", container->own_stack ? "tc" : "cgroup-bpf", NULL);
}

static int assess_network(struct plan *plan, const struct container_info *container)
{
    struct origin origin = plan->policy->sections & SECTION_NET
                               ? first_written(plan->policy, true, "net")
                               : metadata_block;
    bool needs_tc = container_needs_tc(container, plan->host);
    const char *limit = NULL;

    if (!plan->host->bpf_net)
        return refuse(plan, origin, "net", plan->host->no_net);
    if (container->own_kernel)
        return assess_gvisor(plan, container, origin);
    if (needs_tc && container->open_link)
        return refuse(plan, origin, "net",
                      arena_printf(plan->arena,
                                   "without BPF-LSM a packet socket could go round it, since %s; "
                                   "drop CAP_NET_RAW (--cap-drop NET_RAW)",
                                   container->open_link));
    if (container->capabilities & (OVER_KERNEL | CAPABILITY(CAP_NET_ADMIN)))
        limit = "CAP_NET_ADMIN, CAP_SYS_ADMIN, CAP_SYS_MODULE, CAP_SYS_RAWIO or CAP_BPF can go "
                "round address rules; drop them";
    else if (needs_tc)
        limit = "without BPF-LSM, packet sockets are stopped only on the links that the container "
                "starts with; drop CAP_NET_RAW to cover those added later";
    return add_status(plan, origin, "net", needs_tc ? "cgroup-bpf, tc" : "cgroup-bpf", limit);
}

static int assess_all(struct plan *plan, const struct container_info *container)
{
    const struct policy *policy = plan->policy;

    TRY(refuse_what_needs_a_launcher(plan));
    TRY(assess_names(plan, container));
    TRY(assess_network(plan, container));
    if (policy->sections & (SECTION_FILES | SECTION_EXEC))
        TRY(assess_files(plan, container));
    if (!policy_audits(policy))
        return 0;
    return add_status(
        plan, policy->settings[SETTING_MODE].origin, "mode", "none",
        "audit mode lets through what the rules refuse; the metadata block still holds");
}

static uint32_t choose_flags(const struct policy *policy, const struct container_info *container,
                             const struct host *host)
{
    uint32_t flags = BLY_BIND_CONTAINER;

    if ((policy->sections & (SECTION_FILES | SECTION_EXEC)) && host->bpf_lsm &&
        !container->own_kernel && !container->host_mounts)
        flags |= BLY_BIND_FILES | BLY_BIND_FROM_EXEC;
    if (!container_lists_programs(policy) || policy_value(policy, SETTING_EXEC_WRITABLE))
        flags |= BLY_BIND_MEMORY_FILES_RUN;
    if (policy->sections & SECTION_NET)
        flags |= BLY_BIND_ADDRESSES;
    if (container->host_network)
        flags |= BLY_BIND_HOST_NETWORK;
    return flags | (policy_audits(policy) ? BLY_BIND_AUDITS : 0);
}

int container_plan(struct policy *policy, const struct container_info *container,
                   const struct host *host, struct container_plan *out)
{
    struct plan plan = {.arena = policy->arena, .policy = policy, .host = host};
    uint32_t flags = choose_flags(policy, container, host);

    TRY(assess_all(&plan, container));
    if (flags & BLY_BIND_FILES)
        TRY(UNLESS_SHORT(container_resolve(policy, container, &plan)));
    if (!container->lenient)
        TRY(plan_accept(&plan));
    TRY(compile(plan.arena, &plan.resolved.paths, policy, &plan.table));
    *out = (struct container_plan){plan, flags};
    return 0;
}
