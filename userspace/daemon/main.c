/* baileyd. Started under the name of a front, it is that front. */
#include <malloc.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/exit_codes.h"
#include "base/limit.h"
#include "base/text.h"
#include "daemon/frontend/frontend.h"
#include "daemon/listeners.h"
#include "daemon/pool.h"
#include "daemon/state_folder.h"
#include "ipc/signals.h"

#define STOP_MILLISECONDS 10000
#define STOP_TICK_MILLISECONDS 5
#define PRUNE_TRIES 100

CALLBACK(on_signal)
{
    struct agent *agent = context;
    struct signalfd_siginfo info;

    if (read(fd, &info, sizeof(info)) != sizeof(info))
        return;
    if (info.ssi_signo == SIGCHLD)
        agent_reap(agent);
    else if (info.ssi_signo != SIGHUP)
        event_base_loopbreak(agent->loop);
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

static int make_loop(struct agent *agent)
{
    struct event_config *config = event_config_new();

    NEED(config);
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV |
                                      EVENT_BASE_FLAG_PRECISE_TIMER |
                                      EVENT_BASE_FLAG_NO_CACHE_TIME);
    agent->loop = event_base_new_with_config(config);
    event_config_free(config);
    NEED(agent->loop);
    TAILQ_INIT(&agent->members);
    TAILQ_INIT(&agent->pools);
    TAILQ_INIT(&agent->fronts);
    TAILQ_INIT(&agent->watchers);
    return 0;
}

static int start(struct agent *agent)
{
    int result = state_folder_open(agent->settings.state);

    if (result == -EACCES)
        return fail_within(result, "without root, give --state-dir and --socket");
    TRY(result);
    if ((agent->program = open("/proc/self/exe", O_PATH | O_CLOEXEC)) < 0)
        return fail_errno("cannot open baileyd's own program");
    TRY(machine_open(agent->arena, &agent->caller, &agent->machine));
    TRY(machine_probe(agent->arena, &agent->machine));
    pins_unlock(&agent->machine.state);
    /* Loading the programs takes much memory, which each fork would have to map. */
    malloc_trim(0);
    TRY(bounds_open(agent->arena, &agent->settings, &agent->machine.hierarchy,
                    agent->machine.host.memory, &agent->bounds));
    TRY(make_loop(agent));
    TRY(agent_start_pruning(agent));
    TRY(signals_catch(agent->loop, on_signal, agent));
    TRY(pools_warm(agent));
    TRY(audit_open(&agent->audit, agent->loop, &agent->settings));
    TRY(members_adopt(agent));
    TRY(doors_listen(agent));
    agent_sweep(agent);
    doors_consider(agent);
    return 0;
}

static bool has_unclaimed(const struct agent *agent)
{
    LIST_EACH (member, &agent->members)
        if (member->phase != PHASE_CLAIMED && member->phase != PHASE_ADOPTING)
            return true;
    return false;
}

/* Idle sandboxes go. Those that are claimed stay, for the next agent or until their deadlines. */
static void stop(struct agent *agent)
{
    uint64_t deadline = clock_milliseconds() + STOP_MILLISECONDS;
    struct timeval tick = timeval_of(STOP_TICK_MILLISECONDS);

    agent->stopping = true;
    doors_close(agent);
    pools_adjust(agent);
    while (has_unclaimed(agent) && clock_milliseconds() < deadline) {
        event_base_loopexit(agent->loop, &tick);
        event_base_dispatch(agent->loop);
    }
    /* The fronts end a moment after their links have closed. */
    for (int try = 0;
         bounds_prune(&agent->bounds, NULL, NULL) && !agent->member_count && try < PRUNE_TRIES;
         try++)
        usleep(STOP_TICK_MILLISECONDS * 1000);
    audit_close(&agent->audit);
}

static int serve(char **words)
{
    static struct arena arena;
    static struct agent agent = {.arena = &arena};

    TRY(standard_streams_fill());
    TRY(set_environment());
    TRY(caller_identify(&arena, &agent.caller));
    int parsed = settings_parse(&arena, &agent.caller, words, &agent.settings);
    if (parsed != 0)
        return parsed;
    TRY(start(&agent));
    if (event_base_dispatch(agent.loop) < 0)
        return fail_errno("the event loop failed");
    stop(&agent);
    return 0;
}

int main(int argc, char **argv)
{
    bool is_front = argc == 1 && text_has_word(FRONT_API " " FRONT_METRICS, ' ', argv[0]);
    int result = is_front ? front_main(argv[0]) : serve(argv + (argc > 0));

    if (result < 0)
        print_line(stderr, "baileyd: %s", error_message());
    return result < 0 ? EXIT_REFUSED : 0;
}
