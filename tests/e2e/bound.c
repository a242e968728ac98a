/*
 * Runs a command as root under one set of kernel programs and no other boundary, so that a test
 * sees what those programs hold by themselves. It takes the options of `bailey run`.
 *
 *     bound files|net [options] -- COMMAND...
 *
 * The command has mount and network namespaces of its own, so nothing that gets past the programs
 * reaches the host. With `net` it gets the egress program as descriptor 3.
 *
 *     bound unarmed [options] -- COMMAND...
 *
 * is like `files`, but arming fails after its write, and so does a change to no rules at all.
 *
 *     bound link [options] -- NAMESPACE LINK
 *
 * guards a link instead, and takes orders from standard input, answering each with "ok": "arm",
 * "steer" (arm, with a gateway), "clear" (supersede with no rules) and "release".
 */
#include <sched.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "cli/journal.h"
#include "cli/options.h"
#include "enforce/link_guard.h"
#include "enforce/spawn.h"
#include "policy/compile/compile.h"
#include "sandbox/sandbox.h"

static int run_command(struct sandbox *sandbox, char **command, bool net)
{
    SCOPED_FD pidfd = -1;
    int status;
    pid_t pid = spawn(CLONE_NEWNET, sandbox->cgroup.fds[CGROUP_UNIFIED], &pidfd);

    if (pid == 0) {
        if (net)
            dup2(sandbox->machine.programs.net[0], 3);
        execv(command[0], command);
        _exit(127);
    }
    if (pid < 0 || waitpid(pid, &status, 0) < 0)
        return fail_errno("cannot run the command");
    while (kernel_events_read(&sandbox->events))
        ;
    return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

static int clear_rules(struct sandbox *sandbox, struct plan *plan)
{
    struct bly_table empty;
    struct binding next;

    TRY(compile(plan->arena, &(path_rules){0}, NULL, &empty));
    TRY(binding_supersede(&sandbox->binding, &empty, &next));
    kernel_events_close(&sandbox->events);
    binding_retire(&sandbox->binding);
    sandbox->binding = next;
    return kernel_events_open(&sandbox->events, &sandbox->binding, plan->policy, sandbox->sink);
}

static int obey(struct sandbox *sandbox, struct plan *plan, const char *order)
{
    if (text_is(order, "clear\n"))
        return clear_rules(sandbox, plan);
    if (text_is(order, "release\n")) {
        kernel_events_close(&sandbox->events);
        return binding_release(&sandbox->binding);
    }
    if (text_is(order, "steer\n"))
        sandbox->binding.entry.flags |=
            BLY_BIND_STEERED | (policy_audits(plan->policy) ? BLY_BIND_AUDITS : 0);
    return binding_arm(&sandbox->binding);
}

static int guard_link(struct sandbox *sandbox, struct plan *plan, char **words)
{
    SCOPED_FD namespace = open(words[0], O_RDONLY | O_CLOEXEC);
    char order[16], before[64] = "", after[64] = "";

    if (readlink("/proc/self/ns/net", before, sizeof(before) - 1) < 0)
        return fail_errno("cannot tell the namespace");
    TRY(binding_guard_link(&sandbox->binding, namespace, words[1]));
    if (readlink("/proc/self/ns/net", after, sizeof(after) - 1) < 0 || !text_is(before, after))
        return fail(EINVAL, "guarding left this thread in another namespace");
    for (;;) {
        puts("ok");
        fflush(stdout);
        bool more = fgets(order, sizeof(order), stdin);
        while (kernel_events_read(&sandbox->events))
            ;
        if (!more)
            return 0;
        TRY(obey(sandbox, plan, order));
    }
}

/* Whatever fails, the slot that the cgroup's binding names must keep its owner. */
static int fail_to_arm(struct sandbox *sandbox, struct plan *plan)
{
    struct binding first = sandbox->binding;

    fd_close(&sandbox->machine.programs.maps[MAP_EPOCH]);
    first.ring = -1;
    if (binding_arm_first(&first) == 0)
        return fail(EINVAL, "it was armed without an epoch");
    binding_retire(&first);
    if (!binding_has_slot(&sandbox->binding))
        return fail(EINVAL, "a slot that is in force was freed");
    return clear_rules(sandbox, plan) == 0 ? fail(EINVAL, "it was changed without an epoch") : 0;
}

static int bind_and_run(struct sandbox *sandbox, struct plan *plan, char **command,
                        const char *kind)
{
    bool net = text_is(kind, "net") || text_is(kind, "link");
    struct machine *machine = &sandbox->machine;
    struct hierarchy unified = {.unified = machine->hierarchy.unified};

    if (!(net ? machine->host.bpf_net : machine->host.bpf_lsm))
        return fail(ENOTSUP, "%s", machine->host.no_lsm);
    TRY(record_open(plan->arena, machine->state.fd, sandbox->id, &sandbox->record));
    TRY(cgroup_name(plan->arena, &unified, sandbox->id, &plan->limits, &sandbox->cgroup));
    TRY(record_add(&sandbox->record, ENTRY_CGROUP, sandbox->cgroup.paths[CGROUP_UNIFIED]));
    TRY(cgroup_create(&sandbox->cgroup, &plan->limits));
    TRY(binding_prepare(&machine->programs, sandbox->cgroup.fds[CGROUP_UNIFIED], &plan->table,
                        net ? BLY_BIND_NET : BLY_BIND_FILES, &sandbox->binding));
    pins_unlock(&machine->state);
    TRY(kernel_events_open(&sandbox->events, &sandbox->binding, plan->policy, sandbox->sink));
    if (text_is(kind, "link"))
        return guard_link(sandbox, plan, command);
    TRY(text_is(kind, "unarmed") ? fail_to_arm(sandbox, plan) : binding_arm(&sandbox->binding));
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return fail_errno("cannot make a mount namespace");
    return run_command(sandbox, command, net);
}

static int run(struct arena *arena, int argc, char **argv)
{
    struct options options = {.policy.arena = arena};
    struct sandbox sandbox;
    struct caller caller;
    struct plan plan;

    TRY(options_parse(&options, OPTIONS_POLICY | OPTIONS_RUN, argc - 2, argv + 2));
    TRY(caller_identify(arena, &caller));
    TRY(options_load_policy(&options));
    TRY(plan_compile(&options.policy, &caller, &(struct request){0}, &plan));

    SCOPED_FD audit = open(options.outputs[OUTPUT_AUDIT], O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    struct journal journal = {.arena = arena, .sandbox = sandbox.id, .audit = audit};
    struct event_sink sink = {journal_deliver, &journal};
    TRY(sandbox_init(&sandbox, &sink));
    TRY(machine_open(arena, &caller, &sandbox.machine));
    TRY(machine_probe(arena, &sandbox.machine));
    int result = bind_and_run(&sandbox, &plan, options.words, argv[1]);
    TRY(sandbox_destroy(&sandbox));
    return result;
}

int main(int argc, char **argv)
{
    SCOPED_ARENA arena = {0};
    int status =
        argc > 2 ? run(&arena, argc, argv) : fail(EINVAL, "say files, unarmed, net or link");

    if (status < 0)
        say("%s", error_message());
    return status < 0 ? 125 : status;
}
