#include "daemon/janitor.h"

#include <unistd.h>

#include "base/text.h"
#include "image/snapshot.h"
#include "sandbox/sandbox.h"

static int sweep(const struct caller *caller)
{
    SCOPED_ARENA arena = {0};
    SCOPED(machine_close) struct machine machine = {0};

    TRY(machine_open(&arena, caller, &machine));
    return sandboxes_sweep(&machine) ?: snapshots_collect(caller);
}

void janitor_sweep(struct manager *manager)
{
    manager->sweep_again = manager->janitor > 0;
    if (manager->sweep_again)
        return;
    struct helper janitor = HELPER_NONE;
    pid_t pid = helper_fork((struct helper_setup){.name = "bailey-janitor"}, &janitor);
    helper_close(&janitor);
    if (pid > 0)
        manager->janitor = pid;
    else if (pid < 0 || sweep(&manager->caller) < 0)
        say("cannot clear what a killed sandbox left: %s", error_message());
    if (pid == 0)
        _exit(0);
}
