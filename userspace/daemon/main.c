/* baileyd. */
#include <malloc.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/exit_codes.h"
#include "base/limit.h"
#include "base/text.h"
#include "daemon/compiler.h"
#include "daemon/frontend_program.h"
#include "daemon/frontends.h"
#include "daemon/http_server.h"
#include "daemon/janitor.h"
#include "daemon/launcher.h"
#include "daemon/listeners.h"
#include "daemon/pool.h"
#include "daemon/state_folder.h"
#include "daemon/upkeep.h"
#include "ipc/signals.h"

#define STOP_MILLISECONDS 10000
#define STOP_TICK_MILLISECONDS 5
#define DRAIN_TICK_MILLISECONDS 100
#define LAST_ANSWERS_MILLISECONDS 10000
#define PRUNE_TRIES 100

/* Those that are left at the deadline are removed. */
CALLBACK(on_draining)
{
    struct manager *manager = context;
    struct timeval tick = timeval_of(DRAIN_TICK_MILLISECONDS);
    uint64_t now = clock_milliseconds();
    bool waits = false;

    LIST_EACH (entry, &manager->entries) {
        if (entry->phase == PHASE_CLAIMED && now >= manager->drain_until)
            entry_retire(entry);
        waits |= entry->phase == PHASE_CLAIMED;
    }
    /* A key's calls end with the agent, and whoever removed the last sandbox awaits the answer. */
    if (!waits) {
        manager->drain_until = MIN(manager->drain_until, now + LAST_ANSWERS_MILLISECONDS);
        waits = now < manager->drain_until && frontends_serve_a_key(manager);
    }
    if (!waits || event_base_once(manager->loop, -1, EV_TIMEOUT, on_draining, manager, &tick) < 0)
        event_base_loopbreak(manager->loop);
}

/* A second signal does not wait. */
static void drain(struct manager *manager)
{
    bool again = manager->drain_until;

    manager->drain_until = clock_milliseconds() + (again ? 0 : manager->settings.drain);
    if (again)
        return;
    print_line(stderr, "baileyd: it makes no more sandboxes, and stops when none is left");
    on_draining(-1, 0, manager);
}

CALLBACK(on_signal)
{
    struct manager *manager = context;
    struct signalfd_siginfo info;

    if (read(fd, &info, sizeof(info)) != sizeof(info))
        return;
    if (info.ssi_signo == SIGCHLD)
        upkeep_reap(manager);
    else if (info.ssi_signo != SIGHUP && manager->settings.drain)
        drain(manager);
    else if (info.ssi_signo != SIGHUP)
        event_base_loopbreak(manager->loop);
}

/* Sandboxes are the agent's own, whoever started it and from whatever shell. */
static int set_environment(void)
{
    static const char *const dropped[] = {"SUDO_UID", "SUDO_GID", "SUDO_USER", "PATH", "TERM"};

    ARRAY_EACH (name, dropped)
        unsetenv(*name);
    umask(022);
    descriptor_limit_raise();
    return setenv("LANG", "C.UTF-8", 1) < 0 ? fail_errno("cannot set the environment") : 0;
}

static int make_loop(struct manager *manager)
{
    TRY(loop_open(false, &manager->loop));
    TAILQ_INIT(&manager->entries);
    TAILQ_INIT(&manager->pools);
    TAILQ_INIT(&manager->frontends);
    TAILQ_INIT(&manager->watchers);
    return 0;
}

static int start(struct manager *manager)
{
    int result = state_folder_open(manager->settings.state);

    if (result == -EACCES)
        return fail_within(result, "without root, give --state-dir and --socket");
    TRY(result);
    TRY(callers_open(&manager->callers, &manager->settings));
    TRY(manager->program = frontend_program_open());
    TRY(machine_open(manager->arena, &manager->caller, &manager->machine));
    TRY(bounds_open(manager->arena, &manager->settings, &manager->machine.hierarchy,
                    manager->machine.host.memory, &manager->bounds));
    /* Loading the kernel programs leaves holes all over the heap, which each fork would fill. */
    TRY(launcher_start(manager));
    TRY(machine_probe(manager->arena, &manager->machine));
    pins_unlock(&manager->machine.state);
    malloc_trim(0);
    TRY(make_loop(manager));
    TRY(upkeep_start(manager));
    TRY(signals_catch(manager->loop, on_signal, manager));
    TRY(pools_warm(manager));
    TRY(audit_open(&manager->audit, manager->loop, manager->settings.audit));
    TRY(entries_adopt(manager));
    TRY(http_server_start(manager));
    TRY(listeners_bind(manager));
    janitor_sweep(manager);
    listeners_consider(manager);
    return 0;
}

static bool has_unclaimed(const struct manager *manager)
{
    LIST_EACH (entry, &manager->entries)
        if (entry->phase != PHASE_CLAIMED && entry->phase != PHASE_ADOPTING)
            return true;
    return false;
}

/* Idle sandboxes go. Those that are claimed stay, for the next agent or until their deadlines. */
static void stop(struct manager *manager)
{
    uint64_t deadline = clock_milliseconds() + STOP_MILLISECONDS;
    struct timeval tick = timeval_of(STOP_TICK_MILLISECONDS);

    manager->stopping = true;
    http_server_stop(manager);
    listeners_close(manager);
    pools_adjust(manager);
    while (has_unclaimed(manager) && clock_milliseconds() < deadline) {
        event_base_loopexit(manager->loop, &tick);
        event_base_dispatch(manager->loop);
    }
    /* The frontends end a moment after their links have closed. */
    for (int try = 0;
         bounds_prune(&manager->bounds, NULL, NULL) && !manager->entry_count && try < PRUNE_TRIES;
         try++)
        usleep(STOP_TICK_MILLISECONDS * 1000);
    audit_close(&manager->audit);
}

static int serve(char **words)
{
    static struct arena arena;
    static struct manager manager = {.arena = &arena};

    TRY(standard_streams_fill());
    TRY(set_environment());
    TRY(caller_identify(&arena, &manager.caller));
    int parsed = settings_parse(&arena, &manager.caller, words, &manager.settings);
    if (parsed != 0)
        return parsed;
    if (manager.settings.new_key)
        return key_file_add(manager.settings.keys, manager.settings.new_key,
                            manager.settings.rights);
    if (manager.settings.revoked_key)
        return key_file_revoke(manager.settings.keys, manager.settings.revoked_key);
    TRY(start(&manager));
    if (event_base_dispatch(manager.loop) < 0)
        return fail_errno("the event loop failed");
    stop(&manager);
    return 0;
}

int main(int argc, char **argv)
{
    int result =
        argc == 1 && text_is(*argv, COMPILER_NAME) ? compiler_main() : serve(argv + (argc > 0));

    if (result < 0)
        print_line(stderr, "baileyd: %s", error_message());
    return result < 0 ? EXIT_REFUSED : 0;
}
