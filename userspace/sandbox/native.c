/* The native substrate: the enclosure's own child builds the root and becomes the init. */
#include <sys/stat.h>
#include <unistd.h>

#include "base/limit.h"
#include "enforce/confine.h"
#include "enforce/rootfs.h"
#include "sandbox/enclosure.h"
#include "sandbox/init_link.h"
#include "sandbox/substrate.h"

static int become_init(const struct sandbox *sandbox, const int *trees, int channel,
                       const void *unused)
{
    const struct plan *plan = sandbox->plan;
    mode_t mask = umask(022);

    (void)unused;
    TRY(rootfs_enter(plan->arena, &(struct tree_plan){.mounts = &plan->mounts, .trees = trees}));
    umask(mask);

    /*
     * The init has no file on the host, so nothing in the sandbox can lead back to one. This is
     * above CHANNEL_FD, which the supervisor had in use.
     */
    int program = memory_program("bailey-init", enclosure_init_program());
    TRY(program);
    if (dup2(channel, CHANNEL_FD) < 0)
        return fail_errno("cannot pass the channel to the init");
    TRY(confine_self(plan));
    descriptor_limit_restore();
    execveat(program, "", (char *[]){"bailey-init", NULL}, (char *[]){NULL}, AT_EMPTY_PATH);
    return fail_errno("cannot run the sandbox's init");
}

static int launch(struct sandbox *sandbox)
{
    const struct caller *caller = sandbox->plan->caller;

    TRY(cgroup_limit(&sandbox->cgroup, &sandbox->plan->limits, 1));
    return enclosure_start(
        sandbox, &(struct enclosure){.inside = {inside_id(caller->uid), inside_id(caller->gid)},
                                     .body = become_init});
}

static int await(struct sandbox *sandbox)
{
    return init_expect(&sandbox->init, MESSAGE_READY, &sandbox->init.workspace);
}

const struct substrate native_substrate = {.launch = launch, .await = await};
