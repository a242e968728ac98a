/*
 * The native substrate: the sandbox's first process becomes the init. A thread of it builds the
 * root while it makes its other namespaces and confines itself, which takes about as long.
 */
#include <pthread.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/aside.h"
#include "base/limit.h"
#include "enforce/confine.h"
#include "enforce/landlock.h"
#include "enforce/rootfs.h"
#include "sandbox/init_link.h"
#include "sandbox/substrate/namespaces.h"
#include "sandbox/substrate/substrate.h"

struct root_work {
    const struct plan *plan;
    const int *trees;
    const struct late_file *stores;
    int result, ruleset;
    char failure[ERROR_MESSAGE_SIZE];
};

static int build_root(struct root_work *work)
{
    const struct plan *plan = work->plan;

    TRY(rootfs_enter(plan->arena, &(struct tree_plan){.mounts = &plan->mounts,
                                                      .trees = work->trees,
                                                      .stores = work->stores}));
    if (plan_uses_landlock(plan))
        TRY(work->ruleset = landlock_build(plan, "/"));
    return 0;
}

/* Threads share their root and their umask. Only this one uses the plan's arena. */
static void *run_root_work(void *context)
{
    struct root_work *work = context;
    mode_t mask = umask(022);

    work->result = build_root(work);
    umask(mask);
    if (work->result < 0)
        snprintf(work->failure, sizeof(work->failure), "%s", error_message());
    return NULL;
}

static int start_root_work(struct root_work *work, pthread_t *thread)
{
    pthread_attr_t attributes;
    cpu_set_t all, others;

    pthread_attr_init(&attributes);
    if (other_cpus(&all, &others))
        pthread_attr_setaffinity_np(&attributes, sizeof(others), &others);
    errno = pthread_create(thread, &attributes, run_root_work, work);
    return errno ? fail_errno("cannot start a thread in the sandbox") : 0;
}

/* Namespaces, capabilities and filters are each thread's own. Returns the init's program. */
static int prepare_thread(const struct sandbox *sandbox, const struct namespaces *namespaces)
{
    TRY(namespaces_complete(namespaces));
    /* The init has no file on the host, so nothing in the sandbox can lead back to one. */
    int program = memory_program("bailey-init", namespaces_init_program());
    TRY(program);
    TRY(confine_thread(sandbox->plan));
    return program;
}

static int become_init(const struct sandbox *sandbox, const int *trees, int channel,
                       const void *namespaces)
{
    static struct root_work work;
    pthread_t thread;

    work.plan = sandbox->plan;
    work.trees = trees;
    work.stores = sandbox->network.stores;
    TRY(start_root_work(&work, &thread));
    int program = prepare_thread(sandbox, namespaces);
    if ((errno = pthread_join(thread, NULL)))
        return fail_errno("cannot wait for the sandbox's root");
    TRY(program);
    if (work.result < 0)
        return fail(-work.result, "%s", work.failure);
    if (plan_uses_landlock(sandbox->plan))
        TRY(landlock_enter(work.ruleset));
    TRY(confine_resources(sandbox->plan));
    /* The program's descriptor is above CHANNEL_FD, which the supervisor had in use. */
    if (dup2(channel, CHANNEL_FD) < 0)
        return fail_errno("cannot pass the channel to the init");
    TRY(descriptor_limit_restore());
    execveat(program, "", (char *[]){"bailey-init", NULL}, (char *[]){NULL}, AT_EMPTY_PATH);
    return fail_errno("cannot run the sandbox's init");
}

static int launch(struct sandbox *sandbox)
{
    const struct caller *caller = sandbox->plan->caller;
    /*
     * The network namespace must exist by now, since the gateway's sockets are made in it
     * meanwhile.
     */
    struct namespaces namespaces = {
        .inside = {inside_id(caller->uid), inside_id(caller->gid)},
        .deferred = CLONE_NEWIPC | CLONE_NEWUTS | (sandbox->network.started ? 0 : CLONE_NEWNET),
        .body = become_init,
        .context = &namespaces,
    };

    TRY(cgroup_limit(&sandbox->cgroup, &sandbox->plan->limits, 1));
    return namespaces_start(sandbox, &namespaces);
}

static int await(struct sandbox *sandbox)
{
    struct init_process *init = &sandbox->init;

    return init_explain_end(init, init_expect(init, FRAME_READY, &init->workspace));
}

const struct substrate native_substrate = {
    .launch = launch, .await = await, .attaches_early = true};
