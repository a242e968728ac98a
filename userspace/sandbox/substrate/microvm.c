/*
 * The microVM substrate: a native sandbox whose only commands are the relay and the file server,
 * and beside them the monitor, in a root that has none of the sandbox's files. So a guest that has
 * taken all three over is still in a native sandbox.
 */
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/random.h>
#include <sys/socket.h>

#include "base/path.h"
#include "base/text.h"
#include "enforce/confine.h"
#include "enforce/kvm.h"
#include "enforce/landlock.h"
#include "enforce/rootfs.h"
#include "enforce/spawn.h"
#include "enforce/tool.h"
#include "enforce/veth.h"
#include "sandbox/init_link.h"
#include "sandbox/substrate/namespaces.h"
#include "sandbox/substrate/saved_guest.h"
#include "sandbox/substrate/substrate.h"
#include "vm/terms.h"

struct microvm {
    const char *machine[MACHINE_WORDS];
    int kvm;
    struct blob program;
    mounts stage; /* the monitor's root */
    int *trees;
};

/* Returns its number as a word, for a program that is to have it. */
static const char *pass(struct arena *arena, int fd)
{
    return fcntl(fd, F_SETFD, 0) < 0 ? NULL : arena_printf(arena, "%d", fd);
}

static int run_confined(const struct plan *plan, int program, const char *const *words)
{
    sigset_t none;

    TRY(confine_calls(confine_filter(plan), confine_filter_flags(plan) | FILTER_DEAF, &(int){0}));
    TRY(confine_resources(plan));
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execveat(program, "", (char **)words, (char *[]){NULL}, AT_EMPTY_PATH);
    return fail_errno("cannot run " VM_PROGRAM);
}

static int become_monitor(const struct plan *plan, const struct microvm *vm, int program, int wire)
{
    const char *const *machine = vm->machine;
    const char *number = pass(plan->arena, wire);

    NEED(number && (vm->kvm < 0 || pass(plan->arena, vm->kvm)));
    TRY(rootfs_enter(plan->arena, &(struct tree_plan){.mounts = &vm->stage, .trees = vm->trees}));
    TRY(confine_drop_capabilities());
    return run_confined(plan, program,
                        (const char *[]){VM_PROGRAM, "monitor", machine[0], machine[1], machine[2],
                                         machine[3], number, NULL});
}

/* The words name the host's ends of the wire and the log. The log is a pipe, so it cannot grow. */
static int start_monitor(const struct plan *plan, const struct microvm *vm, int program,
                         const char **wire_word, const char **log_word)
{
    SCOPED_FD pidfd = -1;
    int wire[2], log[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, wire) < 0 ||
        pipe2(log, O_CLOEXEC | O_NONBLOCK) < 0)
        return fail_errno("cannot make the monitor's streams");
    pid_t pid = spawn(CLONE_NEWNS, -1, &pidfd);
    if (pid == 0) {
        if (dup2(log[1], STDERR_FILENO) >= 0)
            become_monitor(plan, vm, program, wire[1]);
        dprintf(log[1], "%s", error_message());
        _exit(1);
    }
    if (pid < 0)
        return fail_errno("cannot start the monitor");
    NEED((*wire_word = pass(plan->arena, wire[0])) && (*log_word = pass(plan->arena, log[0])));
    return 0;
}

/* Whether the host has no reason to change what is there while the sandbox runs. */
static bool is_settled(const struct mount *mount)
{
    if (mount->kind == MOUNT_HOST)
        return !mount->write && is_system_path(mount->path);
    return mount->kind == MOUNT_SHELL || mount->kind == MOUNT_LAYERS ||
           (mount->kind == MOUNT_SCRATCH && !mount->source) ||
           (mount->kind == MOUNT_SUBDIR && !mount->in_home);
}

/* The guest has a /proc of its own, and must not see the host's. */
static int enter_root(const struct sandbox *sandbox, const int *trees, strings *settled)
{
    const struct plan *plan = sandbox->plan;
    mounts shown = {0};

    TRY(VEC_PUSH(plan->arena, settled, "/"));
    VEC_EACH (mount, &plan->mounts) {
        TRY(VEC_PUSH(plan->arena, &shown, *mount));
        if (mount->kind == MOUNT_PROC)
            shown.at[shown.count - 1].kind = MOUNT_SHELL;
        if (is_settled(&shown.at[shown.count - 1]))
            TRY(VEC_PUSH(plan->arena, settled, mount->path));
    }
    TRY(rootfs_enter(plan->arena, &(struct tree_plan){.mounts = &shown,
                                                      .trees = trees,
                                                      .layers = namespaces_layers(sandbox),
                                                      .stores = sandbox->network.stores}));
    return VEC_PUSH(plan->arena, settled, NULL);
}

/* Descriptors are not closed on the way, since it ends by running a program or by exiting. */
static int become_relay(const struct sandbox *sandbox, const int *trees, int channel,
                        const void *vm)
{
    const struct plan *plan = sandbox->plan;
    const char *fixed[] = {VM_PROGRAM, "serve", "WIRE", "PACKETS", "LOG", "PROC"};
    struct frame launched = {.type = FRAME_LAUNCHED};
    int program = memory_program(VM_PROGRAM, ((const struct microvm *)vm)->program);
    int packets, proc, ruleset = -1;
    strings words = {0};

    TRY(program);
    umask(022);
    TRY(start_monitor(plan, vm, program, &fixed[2], &fixed[4]));
    TRY(packets = veth_open_frames());
    TRY(proc = rootfs_new_filesystem("proc", (const char *[]){"subset", "pid", NULL},
                                     MOUNT_ATTR_RDONLY));
    NEED((fixed[3] = pass(plan->arena, packets)) && (fixed[5] = pass(plan->arena, proc)));
    ARRAY_EACH (word, fixed)
        TRY(VEC_PUSH(plan->arena, &words, *word));
    TRY(enter_root(sandbox, trees, &words));
    if (plan_uses_landlock(plan))
        TRY(ruleset = landlock_build(plan, "/"));
    namespaces_add_folders(plan, "/", &launched);
    TRY(confine_capabilities(policy_is_root(plan->policy)));
    if (ruleset >= 0)
        TRY(landlock_enter(ruleset));
    if (dup2(channel, CHANNEL_FD) < 0)
        return fail_errno("cannot pass the channel to the relay");
    TRY(init_send(&(struct init_process){.channel = channel}, launched));
    return run_confined(plan, program, words.at);
}

static int plan_stage(const struct plan *plan, struct microvm *vm)
{
    struct mount saved = {MOUNT_HOST, VM_SAVED, .type = S_IFREG};
    const char *inside;

    TRY(machine_words(plan, vm->kvm, vm->machine));
    TRY(saved_guest_find(plan, vm->machine, vm->kvm, &saved.source));
    TRY(VEC_PUSH(plan->arena, &vm->stage, saved));
    TRY(VEC_PUSH(plan->arena, &vm->stage, (struct mount){MOUNT_PROC, "/proc", .type = S_IFDIR}));
    TRY(tool_mounts(plan->arena, vm->machine[0], &vm->stage, &inside));
    NEED(vm->trees = rootfs_trees_new(plan->arena, vm->stage.count));
    /* The sandbox's user cannot reach root's cache. */
    if (plan->caller->privileged)
        TRY(*vm->trees = rootfs_open_tree(&saved, -1));
    return 0;
}

static int send_terms(const struct sandbox *sandbox)
{
    const struct plan *plan = sandbox->plan;
    const struct mount *shared_memory = plan_mount_over(plan, "/dev/shm");
    struct guest_terms terms = {
        .memory = plan->limits.memory,
        .pids = plan->limits.pids,
        .shared_memory = plan_has_private(plan, "/dev/shm") ? shared_memory->size : 0,
        .layout = plan->table.layout,
        .binding_flags = sandbox_binding_flags(sandbox) | BLY_BIND_FILES | BLY_BIND_GUEST,
        .first_baseline_rule = policy_first_baseline_rule(plan->policy)};
    size_t table_size = plan->table.page_count * sizeof(union bly_page);
    struct frame frame = {.type = FRAME_CONFINE, .size = sizeof(terms) + table_size};

    if (frame.size > CHANNEL_BYTES_MAX)
        return fail(E2BIG, "in a microVM the policy's table may take at most %d MiB",
                    CHANNEL_BYTES_MAX >> 20);
    if (getrandom(terms.seed, sizeof(terms.seed), 0) != sizeof(terms.seed))
        return fail_errno("cannot get random bytes");
    TRY(confine_describe(plan, &terms.confinement));
    /* The others stand in for the host's cgroups. */
    terms.confinement.limit_count = 1;
    SCOPED_FREE char *bytes = frame.bytes = malloc(frame.size);
    NEED(bytes);
    memcpy(mempcpy(bytes, &terms, sizeof(terms)), plan->table.pages, table_size);
    /* If the relay has failed, its own message says more than this would. */
    int result = init_send(&sandbox->init, frame);
    return result == -EPIPE ? 0 : result;
}

static int launch(struct sandbox *sandbox)
{
    const struct plan *plan = sandbox->plan;
    SCOPED(frame_release) struct frame launched = {0};
    SCOPED_FD kvm = plan->machine.emulated ? -1 : kvm_open();
    struct microvm vm = {.kvm = kvm};
    struct limits to_start = plan->host_limits;
    SCOPED_ARENA scratch = {0};

    TRY(plan->machine.emulated ? 0 : kvm);
    TRY(helper_load(VM_PROGRAM, &scratch, &vm.program));
    TRY(plan_stage(plan, &vm));
    to_start.cpus = 0;
    int result = namespaces_start(
        sandbox, &(struct namespaces){.inside = {command_id(plan->policy, plan->caller->uid),
                                                 command_id(plan->policy, plan->caller->gid)},
                                      .limits = &to_start,
                                      .body = become_relay,
                                      .context = &vm});
    rootfs_trees_close(vm.trees, vm.stage.count);
    TRY(result);
    TRY(init_receive(&sandbox->init, &launched));
    TRY(init_take_folders(&sandbox->init, &launched));
    return send_terms(sandbox);
}

/*
 * A guest's first command has to fetch the C library, and under emulation to translate much of the
 * kernel. One that may wait in a pool gets that over with. The host's own program can do no harm.
 */
static int warm_up(const struct sandbox *sandbox)
{
    const struct image *image = &sandbox->plan->resolved.image;
    const struct spawn_request request = {.terms.streams = {STREAM_NULL, STREAM_NULL, STREAM_NULL},
                                          .folder = "/",
                                          .program = "",
                                          .arguments = (char *[]){"/bin/true", NULL},
                                          .variables = (char *[]){NULL}};
    SCOPED(frame_release) struct frame frame = {.id = UINT32_MAX};

    if (!sandbox->spec.shared || image->root || image->restores)
        return 0;
    TRY(spawn_request_pack(&request, &frame));
    TRY(init_send(&sandbox->init, frame));
    while (frame.type != FRAME_ENDED && frame.type != FRAME_NOT_STARTED) {
        frame_release(&frame);
        TRY(init_await_word(&sandbox->init, "the guest"));
        TRY(init_receive(&sandbox->init, &frame));
    }
    return 0;
}

/* The relay passes on only whole frames, so once one has begun, reading it does not wait. */
static int await(struct sandbox *sandbox)
{
    SCOPED_FD none = -1;

    TRY(init_await_word(&sandbox->init, "the guest"));
    TRY(init_expect(&sandbox->init, FRAME_READY, &none));
    TRY(warm_up(sandbox));
    return cgroup_limit(&sandbox->cgroup, &(struct limits){.cpus = sandbox->plan->limits.cpus}, 0);
}

const struct substrate microvm_substrate = {
    .launch = launch, .await = await, .link = VETH_OUTER, .attaches_early = true};
