/* `bailey doctor`: each feature is tried, and a real sandbox is made. */
#include <sys/utsname.h>
#include <unistd.h>

#include "base/event.h"
#include "base/text.h"
#include "cli/json_output.h"
#include "cli/rule_status.h"
#include "cli/verbs.h"
#include "policy/merge.h"
#include "sandbox/sandbox.h"
#include "sandbox/substrate/runtime_version.h"

#define NO_CGROUP                                                                                  \
    "rlimits stand in; run bailey with sudo, or in a delegated cgroup (systemd-run --user "        \
    "--scope)"

struct feature {
    const char *name;
    bool available;
    const char *detail;  /* what there is, or why not and how to get it */
    const char *version; /* of a runtime that was found */
};

static int try_sandbox(struct plan *plan, struct machine *machine, bool with_gateway)
{
    struct sandbox sandbox;
    int result = sandbox_init(&sandbox, NULL);

    if (result == 0)
        result = sandbox_create(&sandbox, plan, machine);
    if (result == 0 && with_gateway)
        result = sandbox_start_gateway(&sandbox);
    TRY(sandbox_destroy(&sandbox));
    return result;
}

static struct feature gateway_feature(struct plan *plan, struct machine *machine)
{
    bool works = try_sandbox(plan, machine, true) == 0;

    return (struct feature){"gateway", works,
                            .detail = works ? "starts, and a sandbox's traffic is steered to it"
                                            : arena_strdup(plan->arena, error_message())};
}

static int try_substrate(struct arena *arena, struct machine *machine, struct feature *feature,
                         const char **program)
{
    const char *name = feature->name;
    struct policy policy = {.arena = arena};
    struct plan plan;

    TRY(policy_set(&policy, SETTING_SUBSTRATE, name, (struct origin){LAYER_FLAG, name}));
    TRY(policy_merge_baseline(&policy));
    TRY(plan_compile(&policy, machine->caller, &(struct request){0}, &plan));
    TRY(plan_for_host(&plan, &machine->host));
    TRY(runtime_find(&plan, program));
    TRY(runtime_version(arena, machine, *program, &feature->version));
    return try_sandbox(&plan, machine, false);
}

static struct feature substrate_feature(struct arena *arena, struct machine *machine,
                                        enum substrate_id id)
{
    struct feature feature = {.name = substrate_name(id)};
    const char *program = NULL;

    feature.available = try_substrate(arena, machine, &feature, &program) == 0;
    feature.detail = feature.available ? "starts a sandbox" : arena_strdup(arena, error_message());
    if (feature.detail && feature.version)
        feature.detail =
            arena_printf(arena, "%s, version %s: %s", program,
                         *feature.version ? feature.version : "unknown", feature.detail);
    return feature;
}

static struct feature cgroup_feature(const struct machine *machine, const char *name,
                                     enum controller controller)
{
    const char *parent = machine->hierarchy.parents[controller];

    return (struct feature){name, parent, .detail = parent ? parent : NO_CGROUP};
}

static int print_json(const struct plan *plan, const char *kernel, const struct feature *features,
                      size_t count)
{
    json_auto_t *described = json_object();

    for (const struct feature *feature = features; feature < features + count; feature++)
        NEED(json_object_set_new(described, feature->name,
                                 json_pack("{sb so so*}", "available", feature->available, "detail",
                                           json_text(feature->detail), "version",
                                           json_text(feature->version))) == 0);
    return json_write(STDOUT_FILENO, json_pack("{so si sO so so}", "kernel", json_text(kernel),
                                               "landlock_abi", plan->host->landlock, "features",
                                               described, "rules", rule_statuses_to_json(plan),
                                               "unobserved", strings_to_json(&plan->unobserved)));
}

static int print_text(const struct plan *plan, const char *kernel, const struct feature *features,
                      size_t count)
{
    print_line(stdout, "Linux %s, as %s", kernel,
               plan->caller->privileged ? "root" : "an ordinary user");
    for (const struct feature *feature = features; feature < features + count; feature++)
        print_line(stdout, "  %-3s %-14s %s", feature->available ? "yes" : "no", feature->name,
                   feature->detail);
    puts("\nThe medium baseline here");
    rule_statuses_print(plan, false);
    puts("\nDenied without an event");
    VEC_EACH (kind, &plan->unobserved)
        printf("  %s\n", *kind);
    return 0;
}

static int report(struct options *options, struct plan *plan, struct machine *machine)
{
    const struct host *host = &machine->host;
    bool works = try_sandbox(plan, machine, false) == 0;
    struct utsname system = {0};
    const struct feature features[] = {
        {"sandbox", works,
         .detail = works ? "namespaces, mounts and seccomp work"
                         : arena_strdup(plan->arena, error_message())},
        {"bpf-lsm", host->bpf_lsm,
         .detail = host->bpf_lsm
                       ? "proved by a denial in a probe cgroup"
                       : arena_printf(plan->arena,
                                      "%s. Deny and readonly rules are partial without "
                                      "it. It needs root, and a kernel with CONFIG_BPF_LSM that is "
                                      "booted with bpf in its lsm= list",
                                      host->no_lsm)},
        {"cgroup-bpf", host->bpf_net,
         .detail = host->no_net ?: "judges every connection and packet"},
        {"landlock", host->landlock,
         .detail = host->landlock ? arena_printf(plan->arena, "ABI %d", host->landlock)
                                  : "boot the kernel with landlock in its lsm= list"},
        gateway_feature(plan, machine),
        substrate_feature(plan->arena, machine, SUBSTRATE_RUNC),
        substrate_feature(plan->arena, machine, SUBSTRATE_GVISOR),
        cgroup_feature(machine, "cgroup-memory", CONTROLLER_MEMORY),
        cgroup_feature(machine, "cgroup-pids", CONTROLLER_PIDS),
        cgroup_feature(machine, "cgroup-cpu", CONTROLLER_CPU),
    };

    ARRAY_EACH (feature, features)
        NEED(feature->detail);
    uname(&system);
    TRY((options->json ? print_json : print_text)(plan, system.release, features, COUNT(features)));
    return !works;
}

int verb_doctor(struct options *options, const struct caller *caller)
{
    struct policy *policy = &options->policy;
    SCOPED(machine_close) struct machine machine = {0};
    struct plan plan;

    TRY(options_load_policy(options));
    TRY(machine_open(policy->arena, caller, &machine));
    TRY(sandboxes_sweep(&machine));
    TRY(plan_compile(policy, caller, &(struct request){0}, &plan));
    TRY(machine_probe(policy->arena, &machine));
    TRY(plan_for_host(&plan, &machine.host));
    return report(options, &plan, &machine);
}
