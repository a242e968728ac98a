/* Starting the manager's children, reaping them, and clearing up after them. */
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "daemon/listeners.h"
#include "daemon/sandbox_entry.h"
#include "sandbox/sandbox.h"

/* A caller who comes back within this time finds the cgroups still there. */
#define PRUNE_MILLISECONDS 1000

pid_t manager_fork(const char *name, int kept, int *link, int *pidfd)
{
    return manager_fork_into(NULL, name, kept, link, pidfd);
}

pid_t manager_fork_into(const struct cgroup *cgroup, const char *name, int kept, int *link,
                        int *pidfd)
{
    struct helper helper = HELPER_NONE;
    int ends[2];

    TRY(packet_pair(ends));
    SCOPED_FD ours = ends[0];
    SCOPED_FD theirs = ends[1];
    pid_t pid = helper_fork_into(cgroup, (int[]){theirs, kept}, kept < 0 ? 1 : 2, &helper);
    if (pid == 0) {
        fd_take(&ours);
        if (dup2(theirs, STDIN_FILENO) >= 0 && prctl(PR_SET_NAME, name) == 0)
            return 0;
        say("cannot start %s: %s", name, strerror(errno));
        _exit(1);
    }
    if (pid > 0 && link)
        *link = fd_take(&ours);
    if (pid > 0 && pidfd)
        *pidfd = fd_take(&helper.process);
    fd_close(&helper.process);
    fd_close(&helper.socket);
    return pid;
}

static int sweep(const struct caller *caller)
{
    SCOPED_ARENA arena = {0};
    SCOPED(machine_close) struct machine machine = {0};

    TRY(machine_open(&arena, caller, &machine));
    return sandboxes_sweep(&machine);
}

void manager_sweep(struct manager *manager)
{
    manager->sweep_again = manager->janitor > 0;
    if (manager->sweep_again)
        return;
    pid_t pid = manager_fork("bailey-janitor", -1, NULL, NULL);
    if (pid > 0)
        manager->janitor = pid;
    else if (pid < 0 || sweep(&manager->caller) < 0)
        say("cannot clear what a killed sandbox left: %s", error_message());
    if (pid == 0)
        _exit(0);
}

void manager_reap(struct manager *manager)
{
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;)
        if (pid == manager->janitor)
            manager->janitor = 0;
    if (manager->sweep_again)
        manager_sweep(manager);
    manager_prune(manager);
}

static bool is_needed(const void *context, uid_t account)
{
    const struct manager *manager = context;

    LIST_EACH (entry, &manager->entries)
        if (entry->account == account || entry->phase == PHASE_ADOPTING ||
            (entry->owned && entry->owner == account))
            return true;
    return listeners_serve(manager, account);
}

/* A frontend may go on after its link has closed, and one of an earlier manager is not our child.
 */
CALLBACK(on_pruning)
{
    struct manager *manager = context;

    if (bounds_prune(&manager->bounds, is_needed, manager))
        manager_prune(manager);
}

int manager_start_pruning(struct manager *manager)
{
    NEED(manager->pruning = evtimer_new(manager->loop, on_pruning, manager));
    manager_prune(manager);
    return 0;
}

void manager_prune(struct manager *manager)
{
    if (!evtimer_pending(manager->pruning, NULL))
        timer_set(manager->pruning, PRUNE_MILLISECONDS);
}
