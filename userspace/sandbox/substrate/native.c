/*
 * The native substrate: the sandbox's first process becomes the init. A thread of it builds the
 * root while it makes its other namespaces and confines itself, which takes about as long.
 */
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/limit.h"
#include "base/thread.h"
#include "enforce/confine.h"
#include "enforce/landlock.h"
#include "enforce/rootfs.h"
#include "sandbox/init_link.h"
#include "sandbox/substrate/namespaces.h"
#include "sandbox/substrate/substrate.h"

struct root_work {
    const struct plan *plan;
    const int *trees, *layers;
    const struct late_file *stores;
    int ruleset;
};

static int build_root(struct root_work *work)
{
    const struct plan *plan = work->plan;

    TRY(rootfs_enter(plan->arena, &(struct tree_plan){.mounts = &plan->mounts,
                                                      .trees = work->trees,
                                                      .layers = work->layers,
                                                      .stores = work->stores}));
    if (plan_uses_landlock(plan))
        TRY(work->ruleset = landlock_build(plan, "/"));
    return 0;
}

/* Threads share their root and their umask. Only this one uses the plan's arena. */
static int run_root_work(void *work)
{
    mode_t mask = umask(022);
    int result = build_root(work);

    umask(mask);
    return result;
}

/* Namespaces, capabilities and filters are each thread's own. Returns the init's program. */
static int prepare_thread(const struct sandbox *sandbox, const struct namespaces *namespaces,
                          int *listener)
{
    const struct plan *plan = sandbox->plan;

    TRY(namespaces_complete(namespaces));
    /* The init has no file on the host, so nothing in the sandbox can lead back to one. */
    int program = memory_program("bailey-init", namespaces_init_program());
    TRY(program);
    TRY(confine_capabilities(policy_is_root(plan->policy)));
    TRY(confine_calls(confine_filter(plan), confine_filter_flags(plan), listener));
    return program;
}

static int become_init(const struct sandbox *sandbox, const int *trees, int channel,
                       const void *namespaces)
{
    static struct root_work work;
    static struct side_thread thread;
    char variable[32];
    int listener = -1;

    work.plan = sandbox->plan;
    work.trees = trees;
    work.layers = namespaces_layers(sandbox);
    work.stores = sandbox->network.stores;
    TRY(side_thread_start(&thread, run_root_work, &work));
    int program = prepare_thread(sandbox, namespaces, &listener);
    TRY(side_thread_join(&thread, program));
    if (plan_uses_landlock(sandbox->plan))
        TRY(landlock_enter(work.ruleset));
    TRY(confine_resources(sandbox->plan));
    /* The program's descriptor is above CHANNEL_FD, which the supervisor had in use. */
    if (dup2(channel, CHANNEL_FD) < 0 || (listener >= 0 && fcntl(listener, F_SETFD, 0) < 0))
        return fail_errno("cannot pass the channel to the init");
    TRY(descriptor_limit_restore());
    snprintf(variable, sizeof(variable), LISTENER_VARIABLE "=%d", listener);
    char *home =
        arena_printf(sandbox->plan->arena, HOME_VARIABLE "=%s", namespaces_own_home(sandbox->plan));
    NEED(home);
    execveat(program, "", (char *[]){"bailey-init", NULL}, (char *[]){variable, home, NULL},
             AT_EMPTY_PATH);
    return fail_errno("cannot run the sandbox's init");
}

static int launch(struct sandbox *sandbox)
{
    const struct plan *plan = sandbox->plan;
    /*
     * The network namespace must exist by now, since the gateway's sockets are made in it
     * meanwhile.
     */
    struct namespaces namespaces = {
        .inside = {command_id(plan->policy, plan->caller->uid),
                   command_id(plan->policy, plan->caller->gid)},
        .deferred = CLONE_NEWIPC | CLONE_NEWUTS | (sandbox->network.started ? 0 : CLONE_NEWNET),
        .limits = &sandbox->plan->limits,
        .body = become_init,
        .context = &namespaces,
    };

    return namespaces_start(sandbox, &namespaces);
}

static int await(struct sandbox *sandbox)
{
    SCOPED(frame_release) struct frame ready = {0};
    struct init_process *init = &sandbox->init;

    TRY(init_explain_end(init, init_receive(init, &ready)));
    return ready.type == FRAME_READY
               ? init_take_folders(init, &ready)
               : fail(EPROTO, "the sandbox's init sent an unexpected message");
}

const struct substrate native_substrate = {
    .launch = launch, .await = await, .attaches_early = true};
