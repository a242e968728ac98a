/*
 * When a command ends, all that it started must end too, and nothing that another started. Sessions
 * and parents cannot tell whose an orphan is, an ordinary user has no cgroup, and gVisor long had
 * no subreaper. But rlimits are inherited, and no process can raise a hard one. So each command
 * gets a value of its own, its tag, for a limit that the kernel does not use.
 *
 * A command that starts alone keeps the limit as it is, and later ones get ever lower tags. A
 * process that lowers its own can therefore join only a command that started after its own, and
 * with any other value it belongs to its process group's command, or else to none and is killed.
 *
 * A command that keeps its children stays in the list after its exit, for as long as one is left.
 */
#include "init/processes.h"

#include <dirent.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "init/file_worker.h"
#include "init/launch.h"
#include "init/oom_score.h"
#include "init/pump.h"
#include "init/seccomp_notify.h"
#include "init/shadowed.h"

#define TAG_MAX (1ULL << 62)

struct init_child {
    struct init_child *next;
    uint32_t id; /* 0 for a file worker */
    pid_t pid;
    uint64_t tag; /* 0 for the command that has the limit as it was */
    int master, terminal;
    bool ending; /* its own process has been reaped */
    bool lingers;
    bool keeps_children, has_exited, is_unreported; /* the last two are for one that does */
    int status;
};

static struct init_child *children;
static int tag_resource;
static struct rlimit untagged;

void tell_supervisor(struct frame frame)
{
    int result = channel_send(CHANNEL_FD, &frame);

    if (result < 0)
        _exit(-result);
}

/* Linux ignores both limits. gVisor lets only the second be set, which scripts sometimes do too. */
static int choose_tag_resource(void)
{
    if (!tag_resource) {
        bool settable =
            getrlimit(RLIMIT_LOCKS, &untagged) == 0 && setrlimit(RLIMIT_LOCKS, &untagged) == 0;

        tag_resource = settable ? RLIMIT_LOCKS : RLIMIT_RSS;
        getrlimit(tag_resource, &untagged);
    }
    return tag_resource;
}

static int choose_tag(struct launch *launch)
{
    const struct init_child *other = children;

    while (other && !other->id)
        other = other->next;
    if (!other)
        return 0;
    SCOPED_DIR *listing = opendir("/proc");
    if (!listing)
        return fail_errno("commands can run at once only where /proc can be read");
    launch->tag_resource = choose_tag_resource();
    if (untagged.rlim_max <= launch->id)
        return fail(ENOTSUP, "commands can run at once only with no hard limit on file locks");
    launch->tag = MIN(untagged.rlim_max, TAG_MAX) - launch->id;
    return 0;
}

static void child_free(struct init_child *child)
{
    pumps_drain(child->id);
    fd_close(&child->master);
    fd_close(&child->terminal);
    free(child);
}

static int spawn(const struct frame *frame, struct launch *launch)
{
    SCOPED_FREE struct init_child *child = malloc(sizeof(*child));
    struct spawn_request request;

    NEED(child);
    TRY(choose_tag(launch));
    TRY(spawn_request_unpack(frame, &request));
    launch->request = &request;
    oom_score_raise();
    pid_t pid = launch_command(launch);
    oom_score_restore();
    launch->request = NULL;
    free(request.arguments);
    *child = (struct init_child){.next = children,
                                 .id = frame->id,
                                 .pid = pid,
                                 .tag = launch->tag,
                                 .master = launch->master,
                                 .terminal = launch->terminal,
                                 .keeps_children = request.terms.keeps_children};
    if (pid < 0)
        child_free(TAKE(child));
    else
        children = TAKE(child);
    return pid;
}

void processes_spawn(const struct frame *frame, int console)
{
    struct launch launch = {.id = frame->id,
                            .streams = frame->fds,
                            .stream_count = frame->fd_count,
                            .console = console};
    seccomp_notify_forget();
    int pid = spawn(frame, &launch);
    struct frame answer = {.type = FRAME_STARTED, .value = pid};

    if (pid < 0)
        answer = launch.refused ? frame_of_text(FRAME_NOT_STARTED, -pid, launch.refused)
                                : frame_of_result(pid);
    answer.id = frame->id;
    tell_supervisor(answer);
}

static void become_file_worker(const struct frame *frame, int signals)
{
    uint64_t budget;

    close(CHANNEL_FD);
    close(signals);
    fd_close(&seccomp_listener);
    pumps_close();
    oom_score_close();
    for (struct init_child *child = children; child; child = child->next) {
        fd_close(&child->master);
        fd_close(&child->terminal);
    }
    prctl(PR_SET_NAME, "bailey-files");
    memcpy(&budget, frame->bytes, sizeof(budget));
    file_worker_serve(frame->fds[0], frame->fds[1], budget);
    _exit(0);
}

void processes_start_file_worker(const struct frame *frame, int signals)
{
    if (frame->fd_count != 2 || frame->size != sizeof(uint64_t))
        return;
    struct init_child *child = malloc(sizeof(*child));
    oom_score_raise();
    pid_t pid = child ? fork() : -1;
    int error = errno;

    if (pid == 0)
        become_file_worker(frame, signals);
    oom_score_restore();
    errno = error;
    if (pid > 0) {
        *child = (struct init_child){.next = children, .pid = pid, .master = -1, .terminal = -1};
        children = child;
        return;
    }
    struct frame failure = frame_of_result(fail_errno("cannot start a process in the sandbox"));
    channel_send(frame->fds[0], &failure);
    free(child);
}

static const struct init_child *find_running(uint32_t id)
{
    const struct init_child *child = children;

    while (child && (child->id != id || child->ending || child->has_exited))
        child = child->next;
    return child;
}

void processes_signal(const struct frame *frame)
{
    const struct init_child *child = find_running(frame->id);

    if (child)
        kill(frame->value < 0 ? -child->pid : child->pid, abs(frame->value));
}

void processes_resize(const struct frame *frame)
{
    const struct init_child *child = find_running(frame->id);

    if (child && child->master >= 0)
        terminal_resize(child->master, frame->value);
}

static struct init_child *owner_of(pid_t pid)
{
    struct init_child *tagged = NULL, *child;
    struct rlimit limit = {0};

    prlimit(pid, choose_tag_resource(), NULL, &limit);
    for (child = children; child; child = child->next) {
        if (child->pid == pid && !child->ending && !child->has_exited)
            return child;
        if (child->id && limit.rlim_max == (child->tag ?: untagged.rlim_max))
            tagged = child;
    }
    pid_t group = tagged ? 0 : getpgid(pid);
    for (child = children; child && !tagged; child = child->next)
        if (child->id && child->pid == group)
            tagged = child;
    return tagged;
}

/*
 * A process that forks and exits to dodge this leaves a zombie, which is reaped only afterwards. So
 * a search that finds nothing of a command proves that nothing is left.
 */
static bool kill_leftovers(void)
{
    SCOPED_DIR *listing = opendir("/proc");

    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

        if (pid <= 1)
            continue;
        struct init_child *owner = owner_of(pid);
        if (!owner || owner->ending)
            kill(pid, SIGKILL);
        if (owner)
            owner->lingers = true;
    }
    return listing;
}

static void reap(int flags)
{
    int status;

    for (pid_t pid; (pid = waitpid(-1, &status, flags | __WALL)) > 0;) {
        struct init_child *child = children;

        while (child && (child->pid != pid || child->ending || child->has_exited))
            child = child->next;
        if (!child)
            continue;
        child->status = status;
        if (child->keeps_children && WIFEXITED(status)) {
            child->has_exited = child->is_unreported = true;
            continue;
        }
        child->ending = !WIFSTOPPED(status);
        if (child->id && child->ending)
            kill(-pid, SIGKILL);
        else if (child->id)
            tell_supervisor((struct frame){.type = FRAME_STOPPED, .id = child->id});
    }
}

static void report_end(const struct init_child *child)
{
    pumps_drain(child->id);
    shadowed_report();
    tell_supervisor((struct frame){.type = FRAME_ENDED, .id = child->id, .value = child->status});
}

bool processes_tend(void)
{
    bool some_end = false, some_go_on = false, again = false;

    reap(WNOHANG | WUNTRACED);
    for (struct init_child *child = children; child; child = child->next) {
        some_end |= (child->ending && child->id) || child->is_unreported;
        some_go_on |= !child->ending;
        child->lingers = false;
    }
    /* Where nothing is to be spared, one signal reaches every process at once. */
    if (some_end && !(some_go_on && kill_leftovers())) {
        kill(-1, SIGKILL);
        reap(0);
    }
    for (struct init_child **place = &children, *child; (child = *place);) {
        bool is_gone = (child->ending || (child->has_exited && some_end)) && !child->lingers;

        again |= child->ending && child->lingers;
        if (child->is_unreported || (is_gone && child->ending && child->id))
            report_end(child);
        child->is_unreported = false;
        if (!is_gone) {
            place = &child->next;
            continue;
        }
        *place = child->next;
        child_free(child);
    }
    return again;
}
