/* Starting the warden's children, and reaping them. */
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/agent.h"
#include "base/text.h"
#include "sandbox/sandbox.h"

pid_t agent_fork(const char *name, int kept, int *link, int *pidfd)
{
    struct helper helper = HELPER_NONE;
    int ends[2];

    TRY(packet_pair(ends));
    SCOPED_FD ours = ends[0];
    SCOPED_FD theirs = ends[1];
    pid_t pid = helper_fork((int[]){theirs, kept}, kept < 0 ? 1 : 2, &helper);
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
}
