#include "daemon/binder.h"

#include <poll.h>
#include <sys/epoll.h>

#include "base/path.h"
#include "daemon/binder_events.h"
#include "daemon/compiler.h"
#include "daemon/state_folder.h"
#include "enforce/admission.h"
#include "sandbox/sandbox.h"

/* A caller's seats start at their uid times this, and those that all share come after the last. */
#define SEATS_APART 65536
#define SHARED_SEATS ((off_t)SEATS_APART << 32)

struct binder {
    struct arena arena;
    struct machine machine;
    struct ucred peer;
    int socket, cgroup, ready;
    char id[SANDBOX_ID_SIZE];
    const char *path; /* of the cgroup; null until a process has been accepted */
    struct record record;
    struct helper compiler;
    struct binding binding;
    struct binder_events events;
};

/* It leaves the pins locked. They are never so while a caller is waited for. */
static int open_programs(struct binder *binder)
{
    struct machine *machine = &binder->machine;

    programs_close(&machine->programs);
    TRY(machine_probe(&binder->arena, machine));
    return machine->host.bpf_lsm ? 0 : fail(ENOTSUP, "it has no BPF-LSM: %s", machine->host.no_lsm);
}

/* What would fail later is refused now, while the caller can still plan without BPF-LSM. */
static int prepare(struct binder *binder, const struct caller *agent)
{
    const char *path = arena_printf(&binder->arena, "/proc/%d", binder->peer.pid);

    NEED(path);
    if (setsid() < 0 || (binder->ready = epoll_create1(EPOLL_CLOEXEC)) < 0)
        return fail_errno("cannot start a binder");
    TRY(identity_new_id(binder->id));
    TRY(machine_open(&binder->arena, agent, &binder->machine));
    /* A killed binder's seat is free, so its sandbox must go before another takes that. */
    TRY(sandboxes_sweep(&binder->machine));
    int result = open_programs(binder);
    pins_unlock(&binder->machine.state);
    TRY(result);
    SCOPED_FD caller = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (caller < 0)
        return fail_errno("cannot look at the caller");
    TRY(admission_find_parent(&binder->arena, &binder->machine, caller, &path));
    /* It loads while the caller builds its sandbox. */
    return compiler_start(agent, &binder->compiler);
}

static int admit(struct binder *binder, int pidfd)
{
    SCOPED_ARENA scratch = {0};
    const char *parent;

    if (binder->path)
        return fail(EPERM, "only one process is admitted");
    SCOPED_FD process = admission_check(pidfd, binder->peer.uid);
    TRY(process);
    TRY(admission_find_parent(&scratch, &binder->machine, process, &parent));
    NEED(binder->path =
             arena_printf(&binder->arena, "%s/" ADMISSION_PREFIX "%s", parent, binder->id));
    TRY(record_open(&binder->arena, binder->machine.state.fd, binder->id, &binder->record));
    TRY(record_add(&binder->record, ENTRY_ADMISSION, binder->path));
    return binder->cgroup = admission_enter(binder->path, pidfd);
}

static int bind_first(struct binder *binder, const struct bly_binding *terms,
                      const struct bly_table *table, struct binding *out)
{
    int result =
        open_programs(binder)
            ?: binding_prepare(&binder->machine.programs, binder->cgroup, table, terms->flags, out);

    pins_unlock(&binder->machine.state);
    TRY(result);
    out->entry.first_baseline_rule = terms->first_baseline_rule;
    if ((result = binding_arm(out)) < 0)
        binding_release(out);
    return result;
}

/* No flag that a caller can choose reaches beyond its own cgroup. */
static int put_in_force(struct binder *binder, const json_t *request, int rules,
                        struct binding *out)
{
    struct binding model = binder->binding;
    SCOPED_ARENA arena = {0};
    struct bly_table table;

    if (binder->cgroup < 0)
        return fail(EINVAL, "no process has been admitted");
    TRY(compiler_start(binder->machine.caller, &binder->compiler));
    TRY(compiler_finish(&binder->compiler, rules, &arena, &table));
    model.entry.first_baseline_rule = (uint16_t)json_count(request, "first_baseline_rule");
    model.entry.flags = BLY_BIND_FILES | (json_flag(request, "audits") ? BLY_BIND_AUDITS : 0) |
                        (json_flag(request, "memory_files_run") ? BLY_BIND_MEMORY_FILES_RUN : 0) |
                        (json_flag(request, "reports_allowed") ? BLY_BIND_REPORT_ALLOWED : 0);
    return model.programs ? binding_supersede(&model, &table, out)
                          : bind_first(binder, &model.entry, &table, out);
}

static int serve_bind(struct binder *binder, const json_t *request, int rules)
{
    struct binding next;
    int result = put_in_force(binder, request, rules, &next);

    if (result < 0)
        return message_answer(binder->socket, result, NULL, NULL, 0);
    result = binder_events_answer(&binder->events, true, binder->socket);
    binder_events_close(&binder->events);
    binding_retire(&binder->binding);
    binder->binding = next;
    return result ?: binder_events_open(&binder->events, &binder->binding, binder->ready);
}

/* A request that is refused is answered. A failure here ends the sandbox. */
static int serve_request(struct binder *binder)
{
    SCOPED_MESSAGE request = {0};
    int socket = binder->socket;

    if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){socket, POLLIN, 0}, 1, -1)) < 0)
        return fail_errno("cannot wait for the caller");
    TRY(message_receive(socket, 0, &request));
    const char *op = json_member(request.json, "op") ?: "";
    if (text_is(op, "events"))
        return binder_events_answer(&binder->events, false, socket);
    if (text_is(op, "bind") && request.fd_count == 1)
        return serve_bind(binder, request.json, request.fds[0]);
    int result = text_is(op, "admit") && request.fd_count == 1
                     ? admit(binder, request.fds[0])
                     : fail(ENOSYS, "the agent does not know that request");
    return message_answer(socket, result,
                          json_pack("{ss+}", "cgroup", ADMISSION_PREFIX, binder->id),
                          &binder->ready, 1);
}

/* The rules are lifted only once no process is left under them, however long that takes. */
static int clear_up(struct binder *binder)
{
    int result = 0;

    helper_stop(&binder->compiler, 0);
    while (binder->path && (result = admission_end(binder->path)) == -EBUSY)
        continue;
    TRY(result);
    binder_events_close(&binder->events);
    TRY(binding_release(&binder->binding));
    return record_undo(&binder->record);
}

static int serve(const struct manager *manager, int socket, const struct ucred *peer)
{
    static struct binder binder;

    binder = (struct binder){
        .peer = *peer, .socket = socket, .cgroup = -1, .compiler = HELPER_NONE, .binding.ring = -1};
    int prepared = prepare(&binder, &manager->caller);
    int result = message_answer(
        socket, prepared,
        json_pack("{si ss}", "version", BINDER_VERSION, "programs", programs_version()), NULL, 0);
    while (prepared == 0 && result == 0)
        result = serve_request(&binder);
    if (prepared == 0 && result != -EPIPE)
        say("the binder of user %u ends: %s", peer->uid, error_message());
    return clear_up(&binder);
}

static bool take_seat(int seats, off_t first, uint64_t count)
{
    struct flock seat = {.l_type = F_WRLCK, .l_start = first, .l_len = 1};

    for (; seat.l_start < first + (off_t)count; seat.l_start++)
        if (fcntl(seats, F_OFD_SETLK, &seat) == 0)
            return true;
    return false;
}

/* A seat is a lock on one byte, which its binder holds. So the count needs no manager either. */
static int take_seats(const struct settings *settings, uid_t user)
{
    SCOPED_ARENA arena = {0};
    const char *path = path_join(&arena, settings->state, STATE_BINDERS);

    NEED(path);
    SCOPED_FD seats = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (seats < 0)
        return fail_errno("cannot open the agent's count of binders");
    if (!take_seat(seats, (off_t)user * SEATS_APART, settings->bind_quota))
        return fail(EDQUOT, "your quota of %zu bound runs is used up",
                    (size_t)settings->bind_quota);
    if (!take_seat(seats, SHARED_SEATS, settings->sandboxes_max))
        return fail(EDQUOT, "it has its limit of %zu bound runs", (size_t)settings->sandboxes_max);
    return fd_take(&seats);
}

int binder_start(const struct manager *manager, int socket, const struct ucred *peer)
{
    SCOPED(caller_cgroups_close) struct caller_cgroups cgroups = CALLER_CGROUPS_NONE;
    SCOPED(helper_close) struct helper binder = HELPER_NONE;
    const struct machine *machine = &manager->machine;
    SCOPED_ARENA arena = {0};
    pid_t parent = getpid();

    if (!manager->settings.bind_quota)
        return fail(ENOTSUP, "its --bind-quota is 0");
    if (!machine->host.bpf_lsm)
        return fail(ENOTSUP, "it has no BPF-LSM: %s",
                    *machine->programs.no_lsm ? machine->programs.no_lsm : "it loads no programs");
    if (peer->uid == 0)
        return fail(EPERM, "root binds its own sandboxes");
    SCOPED_FD seats = take_seats(&manager->settings, peer->uid);
    TRY(seats);
    TRY(caller_cgroups_open(&arena, &manager->bounds, peer->uid, &cgroups));
    pid_t pid = helper_fork((struct helper_setup){.name = "bailey-binder",
                                                  .kept = (int[]){socket, seats},
                                                  .kept_count = 2,
                                                  .place = &cgroups.helpers,
                                                  .fork_into = cgroup_fork},
                            &binder);
    if (pid != 0)
        return pid;
    if (serve(manager, socket, peer) < 0)
        say("cannot clear up after a run of user %u: %s", peer->uid, error_message());
    /* The caller waits for the socket to close, and may then want the seat again. */
    fd_close(&seats);
    close(socket);
    if (getppid() != parent)
        bounds_prune_alone(&manager->bounds, manager->settings.state);
    _exit(0);
}
