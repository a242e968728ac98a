#include "daemon/upkeep.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "daemon/frontends.h"
#include "daemon/http_server.h"
#include "daemon/janitor.h"
#include "daemon/listeners.h"
#include "daemon/pool.h"
#include "daemon/sandbox_entry.h"
#include "daemon/watch.h"

/* A caller who comes back within this time finds the cgroups still there. */
#define PRUNE_MILLISECONDS 1000

/* Schedules the removal of the cgroups of callers who have left. */
static void prune_soon(struct manager *manager)
{
    if (!evtimer_pending(manager->pruning, NULL))
        timer_set(manager->pruning, PRUNE_MILLISECONDS);
}

void upkeep_reap(struct manager *manager)
{
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        if (pid == manager->janitor)
            manager->janitor = 0;
        else if (WIFSIGNALED(status)) /* it may have been a binder */
            manager->sweep_again = true;
    if (manager->sweep_again)
        janitor_sweep(manager);
    prune_soon(manager);
}

static bool is_needed(const void *context, uid_t account)
{
    const struct manager *manager = context;

    LIST_EACH (entry, &manager->entries)
        if (entry->account == account || entry->phase == PHASE_ADOPTING ||
            (entry->owned && entry->owner == account))
            return true;
    return frontends_serve(manager, account) || (manager->http && account == HTTP_ACCOUNT);
}

/*
 * A frontend may go on after its link has closed, and one of an earlier manager is not our child.
 */
CALLBACK(on_pruning)
{
    struct manager *manager = context;

    if (bounds_prune(&manager->bounds, is_needed, manager))
        prune_soon(manager);
}

static void on_ended(const struct sandbox_entry *entry)
{
    if (!entry->left_cleanly || !entry->since)
        janitor_sweep(entry->manager);
    watchers_end(entry);
    pools_adjust(entry->manager);
    prune_soon(entry->manager);
}

int upkeep_start(struct manager *manager)
{
    static const struct entry_observer observer = {
        pool_note_ready,  pool_note_failure,  pool_note_unused, pool_lose,
        watchers_deliver, listeners_consider, on_ended};

    manager->observer = &observer;
    NEED(manager->pruning = evtimer_new(manager->loop, on_pruning, manager));
    prune_soon(manager);
    return 0;
}
