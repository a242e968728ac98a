/* Starting the warden's children, reaping them, and clearing up after them. */
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "daemon/listeners.h"
#include "daemon/sandbox_entry.h"
#include "sandbox/sandbox.h"

/* A caller who comes back within this time finds the cgroups still there. */
#define PRUNE_MILLISECONDS 1000

pid_t agent_fork(const char *name, int kept, int *link, int *pidfd)
{
    return agent_fork_into(NULL, name, kept, link, pidfd);
}

pid_t agent_fork_into(const struct cgroup *cgroup, const char *name, int kept, int *link,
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

void agent_sweep(struct agent *agent)
{
    agent->sweep_again = agent->janitor > 0;
    if (agent->sweep_again)
        return;
    pid_t pid = agent_fork("bailey-janitor", -1, NULL, NULL);
    if (pid > 0)
        agent->janitor = pid;
    else if (pid < 0 || sweep(&agent->caller) < 0)
        say("cannot clear what a killed sandbox left: %s", error_message());
    if (pid == 0)
        _exit(0);
}

void agent_reap(struct agent *agent)
{
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;)
        if (pid == agent->janitor)
            agent->janitor = 0;
    if (agent->sweep_again)
        agent_sweep(agent);
    agent_prune(agent);
}

static bool is_needed(const void *context, uid_t account)
{
    const struct agent *agent = context;

    LIST_EACH (member, &agent->members)
        if (member->account == account || member->phase == PHASE_ADOPTING ||
            (member->owned && member->owner == account))
            return true;
    return doors_serve(agent, account);
}

/* A front may go on after its link has closed, and one of an earlier warden is not our child. */
CALLBACK(on_pruning)
{
    struct agent *agent = context;

    if (bounds_prune(&agent->bounds, is_needed, agent))
        agent_prune(agent);
}

int agent_start_pruning(struct agent *agent)
{
    NEED(agent->pruning = evtimer_new(agent->loop, on_pruning, agent));
    agent_prune(agent);
    return 0;
}

void agent_prune(struct agent *agent)
{
    if (!evtimer_pending(agent->pruning, NULL))
        timer_set(agent->pruning, PRUNE_MILLISECONDS);
}
