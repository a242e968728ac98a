/* `bailey hook`: an OCI createRuntime hook. If it fails, the container does not start. */
#include <inttypes.h>
#include <poll.h>
#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "cli/journal.h"
#include "cli/rule_status.h"
#include "cli/verbs.h"
#include "container/bind.h"

#define LOOK_EVERY_MS 1000

struct hook {
    struct container_info container;
    struct journal journal;
    struct event_sink sink;
    struct bound_container bound;
};

static void note(struct hook *hook, const char *state, const char *rule, const char *error)
{
    event_emit(&hook->sink, &(struct audit_event){.kind = EVENT_LIFECYCLE,
                                                  .target = state,
                                                  .rule = rule ?: "baseline:lifetime",
                                                  .error = error,
                                                  .pid = hook->container.pid});
}

static int read_state(struct container_info *container)
{
    struct blob text = {0};

    if (isatty(STDIN_FILENO))
        return fail(EINVAL, "a container runtime runs this verb, with the container's state on "
                            "standard input; see docs/containers.md");
    int result = fd_read_all(container->arena, STDIN_FILENO, CONTAINER_JSON_MAX, &text);
    if (result == 0)
        result = container_parse_state(text, container);
    return result < 0 ? fail_within(result, "the container's state on standard input") : 0;
}

/* A runtime starts its hooks in the bundle, or wherever it was itself started. */
static int check_absolute(const struct options *options)
{
    const char *audit = options->outputs[OUTPUT_AUDIT];
    const strings *lists[] = {&options->files, &options->uses, &(strings){&audit, !!audit, 1}};

    ARRAY_EACH (list, lists)
        VEC_EACH (path, *list)
            if (**path != '/')
                return fail(EINVAL, "%s: a hook has no folder of its own; give the full path",
                            *path);
    return 0;
}

/* The container may be able to write in the file's folder, so no link there is followed. */
static int open_audit(const char *path, int *fd)
{
    struct stat status;

    *fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
               0600);
    if (*fd < 0 || fstat(*fd, &status) < 0)
        return fail_errno("cannot open the audit file %s", path);
    return S_ISREG(status.st_mode) ? 0
                                   : fail(EINVAL, "the audit file %s is not a regular file", path);
}

static void await(const struct hook *hook)
{
    int rest = kernel_events_rest(&hook->bound.events);
    struct pollfd waits[] = {
        {hook->journal.audit < 0 || rest >= 0 ? -1 : hook->bound.binding.ring, POLLIN, 0},
        {hook->bound.presence, POLLPRI, 0}};

    poll(waits, COUNT(waits), rest < 0 ? LOOK_EVERY_MS : rest);
}

/* The watcher also holds the LSM programs' links, so the rules survive the loss of the pins. */
static int watch(struct hook *hook)
{
    char text[48];
    int result;

    while ((result = container_tend(&hook->bound)) > 0)
        await(hook);
    uint64_t lost = hook->journal.lost;
    snprintf(text, sizeof(text), "%" PRIu64 " events were lost", lost);
    note(hook, "teardown", NULL, result < 0 ? error_message() : lost ? text : NULL);
    return result;
}

/* The runtime waits until nothing holds the hook's standard streams. */
static int leave_watcher(struct hook *hook)
{
    SCOPED_FD null = open("/dev/null", O_RDWR | O_CLOEXEC);
    pid_t pid = null < 0 || chdir("/") < 0 ? -1 : fork();

    if (pid != 0)
        return pid < 0 ? fail_errno("cannot start the process that watches it") : 0;
    setsid();
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    _exit(watch(hook) < 0);
}

static int bind_container(struct options *options, const struct caller *caller, struct hook *hook)
{
    SCOPED(machine_close) struct machine machine = {0};
    struct arena *arena = options->policy.arena;

    TRY(options_load_policy(options));
    TRY(machine_open(arena, caller, &machine));
    /* Release the bindings that killed watchers have left behind. */
    if (machine.hierarchy.mount)
        TRY(pins_collect(&machine.state, &machine.hierarchy));
    TRY(machine_probe(arena, &machine));
    hook->bound = BOUND_CONTAINER(.machine = &machine, .lost = &hook->journal.lost,
                                  .sink = hook->journal.audit < 0 ? NULL : &hook->sink);
    TRY(container_bind(&hook->bound, &options->policy, &hook->container));
    rule_statuses_warn(&options->policy, &hook->bound.planned.plan.statuses);
    VEC_EACH (status, &hook->bound.planned.plan.statuses)
        if (status->limit)
            note(hook, "partial", status->origin.label, status->limit);
    note(hook, "running", NULL, NULL);
    return leave_watcher(hook);
}

static int run_hook(struct options *options, const struct caller *caller, struct hook *hook)
{
    TRY(read_state(&hook->container));
    hook->journal.sandbox = hook->container.id;
    if (!caller->privileged)
        return fail(EPERM, "only root can bind a policy to a container; run the container engine "
                           "as root, or use bailey run");
    TRY(check_absolute(options));
    if (options->outputs[OUTPUT_AUDIT])
        TRY(open_audit(options->outputs[OUTPUT_AUDIT], &hook->journal.audit));
    int result = bind_container(options, caller, hook);
    if (result < 0)
        note(hook, "error", NULL, error_message());
    return result;
}

int verb_hook(struct options *options, const struct caller *caller)
{
    struct hook hook = {.container = CONTAINER_INFO_NONE,
                        .journal = {.arena = options->policy.arena, .audit = -1}};

    /* The watcher must not keep what the runtime left open. */
    close_range(STDERR_FILENO + 1, ~0U, 0);
    hook.container.arena = options->policy.arena;
    hook.sink = (struct event_sink){journal_deliver, &hook.journal};
    int result = run_hook(options, caller, &hook);
    fd_close(&hook.journal.audit);
    if (result == 0 || !hook.container.id)
        return result;
    error_prefix("container %s", hook.container.id);
    /* crun throws a hook's standard error away. */
    SCOPED_FREE char *cause = text_escape(error_message());
    syslog(LOG_DAEMON | LOG_ERR, "%s", cause ?: "out of memory");
    return result;
}
