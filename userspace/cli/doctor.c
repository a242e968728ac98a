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
#include "sandbox/substrate/guest_kernel.h"
#include "sandbox/substrate/runtime_version.h"
#include "sandbox/substrate/saved_guest.h"

#define NO_CGROUP                                                                                  \
    "rlimits stand in; run bailey with sudo, or in a delegated cgroup (systemd-run --user "        \
    "--scope)"

struct feature {
    const char *name;
    bool available;
    const char *detail;  /* what there is, or why not and how to get it */
    const char *version; /* of a runtime that was found */
};

struct trial {
    const char *runtime, *version;
};

static int note_runtime(void *context, const struct sandbox *sandbox)
{
    struct trial *trial = context;

    if (!sandbox->plan->traits->runtime)
        return 0;
    TRY(runtime_find(sandbox->plan, &trial->runtime));
    return runtime_version(sandbox->plan->arena, &sandbox->machine, trial->runtime,
                           &trial->version);
}

static int try_sandbox(struct sandbox_spec *spec, const char *substrate)
{
    struct sandbox sandbox;

    TRY(policy_set(spec->policy, SETTING_SUBSTRATE, substrate,
                   (struct origin){LAYER_FLAG, substrate}));
    TRY(policy_merge_baseline(spec->policy));
    int result = sandbox_init(&sandbox, NULL) ?: sandbox_open(&sandbox, spec);
    SCOPED_FREE char *why = result < 0 ? strdup(error_message()) : NULL;
    TRY(sandbox_destroy(&sandbox));
    return result < 0 ? fail(-result, "%s", why ?: "out of memory") : 0;
}

/* `feature` has its name, and the detail for when it works. */
static struct feature sandbox_feature(const struct plan *plan, enum substrate_id id,
                                      bool with_gateway, struct feature feature)
{
    struct policy policy = {.arena = plan->arena};
    struct trial trial = {0};
    struct sandbox_spec spec = {.policy = &policy,
                                .caller = plan->caller,
                                .wants_gateway = with_gateway,
                                .prepare = note_runtime,
                                .context = &trial};

    feature.available = try_sandbox(&spec, substrate_name(id)) == 0;
    feature.version = trial.version;
    if (!feature.available)
        feature.detail = arena_strdup(plan->arena, error_message());
    if (feature.detail && feature.version)
        feature.detail =
            arena_printf(plan->arena, "%s, version %s: %s", trial.runtime,
                         *feature.version ? feature.version : "unknown", feature.detail);
    return feature;
}

static struct feature substrate_feature(const struct plan *plan, enum substrate_id id)
{
    return sandbox_feature(plan, id, false,
                           (struct feature){substrate_name(id), .detail = "starts a sandbox"});
}

/* Booting a guest can take minutes, so this only finds its parts. */
static struct feature microvm_feature(const struct plan *plan, const struct host *host)
{
    struct feature feature = {.name = substrate_name(SUBSTRATE_MICROVM)};
    const char *machine[MACHINE_WORDS];
    struct guest_kernel kernel;

    feature.available =
        machine_words(plan, -1, machine) == 0 && guest_kernel_find(plan, &kernel) == 0;
    feature.detail =
        feature.available
            ? arena_printf(plan->arena, "%s %s, with %s; bailey verify starts one", *machine,
                           host->no_kvm ? "emulates it" : "runs it under KVM", kernel.image)
            : arena_strdup(plan->arena, error_message());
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
    return json_write(STDOUT_FILENO,
                      json_pack("{so si sO so so}", "kernel", json_text(kernel), "landlock_abi",
                                plan->host->landlock, "features", described, "rules",
                                rule_statuses_to_json(&plan->statuses), "unobserved",
                                strings_to_json(&plan->unobserved)));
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
    rule_statuses_print(&plan->statuses, false);
    puts("\nDenied without an event");
    VEC_EACH (kind, &plan->unobserved)
        printf("  %s\n", *kind);
    return 0;
}

static int report(const struct options *options, const struct plan *plan,
                  const struct machine *machine)
{
    const struct host *host = &machine->host;
    struct utsname system = {0};
    const struct feature features[] = {
        sandbox_feature(
            plan, SUBSTRATE_NATIVE, false,
            (struct feature){"sandbox", .detail = "namespaces, mounts and seccomp work"}),
        {"bpf-lsm", host->bpf_lsm,
         .detail =
             host->bpf_lsm
                 ? plan->caller->privileged ? "proved by a denial in a probe cgroup"
                                            : "baileyd binds your sandboxes"
                 : arena_printf(
                       plan->arena,
                       "%s. Deny and readonly rules are partial without "
                       "it. It needs root or baileyd, and a kernel with CONFIG_BPF_LSM that is "
                       "booted with bpf in its lsm= list",
                       host->no_lsm)},
        {"cgroup-bpf", host->bpf_net,
         .detail = host->no_net ?: "judges every connection and packet"},
        {"landlock", host->landlock,
         .detail = host->landlock ? arena_printf(plan->arena, "ABI %d", host->landlock)
                                  : "boot the kernel with landlock in its lsm= list"},
        sandbox_feature(
            plan, SUBSTRATE_NATIVE, true,
            (struct feature){"gateway",
                             .detail = "starts, and a sandbox's traffic is steered to it"}),
        substrate_feature(plan, SUBSTRATE_RUNC),
        substrate_feature(plan, SUBSTRATE_GVISOR),
        {"kvm", !host->no_kvm,
         .detail =
             host->no_kvm
                 ? arena_printf(
                       plan->arena,
                       "%s. Without it the level critical is refused, and a microVM is emulated",
                       host->no_kvm)
                 : "the processor virtualizes, and /dev/kvm opens"},
        microvm_feature(plan, host),
        cgroup_feature(machine, "cgroup-memory", CONTROLLER_MEMORY),
        cgroup_feature(machine, "cgroup-pids", CONTROLLER_PIDS),
        cgroup_feature(machine, "cgroup-cpu", CONTROLLER_CPU),
    };

    ARRAY_EACH (feature, features)
        NEED(feature->detail);
    uname(&system);
    TRY((options->json ? print_json : print_text)(plan, system.release, features, COUNT(features)));
    return !features->available;
}

int verb_doctor(struct options *options, const struct caller *caller)
{
    struct sandbox usual;

    TRY(options_load_policy(options));
    TRY(sandbox_init(&usual, NULL));
    int result =
        sandbox_plan(&usual, &(struct sandbox_spec){.policy = &options->policy, .caller = caller});
    result = result ?: machine_probe_kvm(options->policy.arena, &usual.machine);
    if (result == 0) {
        pins_unlock(&usual.machine.state);
        binder_link_close(&usual.binder);
        result = report(options, usual.plan, &usual.machine);
    }
    machine_close(&usual.machine);
    return result;
}
