#include "sandbox/binder_link.h"

#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "ipc/message.h"
#include "ipc/unix.h"
#include "policy/compile/rule_bytes.h"
#include "sandbox/init_link.h"

#define USUAL_SOCKET "/run/baileyd/" BINDER_SOCKET_NAME
#define GREETING_MILLISECONDS 5000
#define ANSWER_MILLISECONDS 120000
#define END_MILLISECONDS 10000

static int check_size(const struct plan *plan)
{
    if (plan->table.page_count > BINDER_TABLE_PAGES_MAX)
        return fail(E2BIG, "the policy's table takes more than %zu MiB",
                    BINDER_TABLE_PAGES_MAX * sizeof(union bly_page) >> 20);
    return 0;
}

static int greet(const char *path, const struct plan *plan)
{
    SCOPED_FD socket = unix_connect(path, SOCK_SEQPACKET | SOCK_NONBLOCK);
    SCOPED_MESSAGE greeting = {0};
    SCOPED_ARENA arena = {0};
    struct ucred peer;

    TRY(socket);
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0)
        return fail_errno("cannot tell who listens at %s", path);
    if (peer.uid != 0)
        return fail(EPERM, "what listens at %s is not root's", path);
    TRY(message_await(socket, GREETING_MILLISECONDS, &greeting));
    TRY(message_failure(greeting.json));
    if (json_count(greeting.json, "version") != BINDER_VERSION ||
        !text_is(json_member(greeting.json, "programs") ?: "", programs_version()))
        return fail(ENOTSUP, "it is another build than this bailey; restart it after an upgrade");
    TRY(check_size(plan));
    TRY(rules_to_bytes(&arena, &plan->resolved.paths, &(struct blob){0}));
    return fd_take(&socket);
}

static int ask_for_binder(struct binder_link *link, const struct plan *plan, struct host *host)
{
    const char *named = getenv("BAILEY_BIND_SOCKET");
    const char *path = named && *named ? named : USUAL_SOCKET;
    int result =
        text_is(path, "off") ? fail(ENOTSUP, "BAILEY_BIND_SOCKET is off") : greet(path, plan);

    if (result >= 0) {
        link->socket = result;
        host->bpf_lsm = true;
        host->no_lsm = NULL;
        return 0;
    }
    if (result == -ENOENT || result == -ECONNREFUSED)
        host->no_lsm = arena_printf(plan->arena,
                                    "no baileyd listens at %s; start it with 'sudo systemctl "
                                    "enable --now baileyd', or run bailey with sudo",
                                    path);
    else
        host->no_lsm = arena_printf(
            plan->arena, "baileyd does not bind this run, as sudo would: %s", error_message());
    NEED(host->no_lsm);
    /* The user's other runs do get it, so this one would differ unnoticed. */
    if (result == -EDQUOT || result == -E2BIG || result == -ETIMEDOUT)
        say("going on without BPF-LSM: baileyd: %s", error_message());
    return 0;
}

int binder_link_open(struct binder_link *link, const struct plan *plan, struct host *host)
{
    if (plan->caller->privileged || plan->traits->own_kernel)
        return 0;
    return UNLESS_SHORT(ask_for_binder(link, plan, host));
}

/* With no binder there are no events, and nobody knows which rules hold. So the sandbox ends. */
static int lose(struct sandbox *sandbox, int result)
{
    error_prefix("baileyd's binder is lost, which ends the sandbox");
    pidfd_send_signal(sandbox->init.pidfd, SIGKILL, NULL, 0);
    fd_close(&sandbox->binder.socket);
    fd_close(&sandbox->binding.ring);
    return result;
}

/* Takes over `request`, and lends `fd` unless that is -1. */
static int ask(struct sandbox *sandbox, json_t *request, int fd, struct message *answer)
{
    int socket = sandbox->binder.socket;
    int result = message_send(socket, request, &fd, fd >= 0)
                     ?: message_await(socket, ANSWER_MILLISECONDS, answer);

    if (result < 0)
        return lose(sandbox, result);
    result = message_failure(answer->json);
    return result < 0 ? fail_within(result, "baileyd") : 0;
}

static int deliver_records(struct kernel_events *events, int file)
{
    SCOPED_ARENA arena = {0};
    struct blob records;
    uint64_t size;

    TRY(fd_read_all(&arena, file, MESSAGE_BYTES_MAX, &records));
    for (size_t at = 0; at + sizeof(size) <= records.size; at += roundup(size, sizeof(size))) {
        memcpy(&size, records.data + at, sizeof(size));
        at += sizeof(size);
        if (size > records.size - at)
            return fail(EBADMSG, "a record is cut short");
        kernel_events_take(events, records.data + at, size);
    }
    return 0;
}

static void deliver(struct kernel_events *events, const struct message *answer)
{
    events->lost += json_count(answer->json, "lost");
    events->lost += answer->fd_count && deliver_records(events, answer->fds[0]) < 0;
}

static bool fetch_events(void *context)
{
    struct sandbox *sandbox = context;
    SCOPED_MESSAGE answer = {0};

    if (sandbox->binder.socket < 0)
        return false;
    if (ask(sandbox, json_pack("{ss}", "op", "events"), -1, &answer) < 0) {
        sandbox_tell(sandbox->sink, "note", "baseline:files", error_message());
        return false;
    }
    deliver(&sandbox->events, &answer);
    return json_flag(answer.json, "more");
}

/*
 * The kernel gives a controller's files to whoever turns it on above. So the limits are set in the
 * binder's cgroup, where the sandbox's programs look for them, though only root can put a process
 * there.
 */
static int take_cgroup(struct sandbox *sandbox, const char *name)
{
    struct cgroup *cgroup = &sandbox->cgroup;
    const char *path = path_join(sandbox->plan->arena, cgroup->paths[CGROUP_UNIFIED], name);

    NEED(path);
    TRY(record_add(&sandbox->record, ENTRY_CGROUP, path));
    TRY(cgroup_share_controllers(cgroup));
    fd_close(&cgroup->fds[CGROUP_UNIFIED]);
    cgroup->paths[CGROUP_UNIFIED] = path;
    cgroup->fds[CGROUP_UNIFIED] = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return cgroup->fds[CGROUP_UNIFIED] < 0 ? fail_errno("cannot open the cgroup %s", path) : 0;
}

int binder_link_admit(struct sandbox *sandbox)
{
    SCOPED_MESSAGE answer = {0};
    int none;

    TRY(init_expect(&sandbox->init, FRAME_NO_NEW_PRIVS, &none));
    TRY(ask(sandbox, json_pack("{ss}", "op", "admit"), sandbox->init.pidfd, &answer));
    const char *name = json_member(answer.json, "cgroup");
    if (!name || answer.fd_count != 1)
        return fail(EPROTO, "baileyd sent an unexpected message");
    sandbox->binding.ring = fd_take(&answer.fds[0]);
    if (epoll_ctl(sandbox->binding.ring, EPOLL_CTL_ADD, sandbox->binder.socket,
                  &(struct epoll_event){.events = EPOLLRDHUP}) < 0)
        return fail_errno("cannot watch baileyd's binder");
    sandbox->events = (struct kernel_events){.ring = sandbox,
                                             .fetch = fetch_events,
                                             .policy = sandbox->plan->policy,
                                             .sink = sandbox->sink};
    return sandbox->cgroup.paths[CGROUP_UNIFIED] ? take_cgroup(sandbox, name) : 0;
}

int binder_link_bind(struct sandbox *sandbox, const struct plan *plan)
{
    SCOPED_FD file = memfd_create("bailey-rules", MFD_CLOEXEC);
    SCOPED_MESSAGE answer = {0};
    SCOPED_ARENA arena = {0};
    struct blob rules;

    if (file < 0)
        return fail_errno("cannot make a memory file");
    TRY(check_size(plan));
    TRY(rules_to_bytes(&arena, &plan->resolved.paths, &rules));
    TRY(fd_write_all(file, rules.data, rules.size));
    json_t *request = json_pack(
        "{ss sb sb sb si}", "op", "bind", "audits", policy_audits(plan->policy), "memory_files_run",
        plan->memory_files_run, "reports_allowed", sandbox->spec.reports_allowed,
        "first_baseline_rule", (int)policy_first_baseline_rule(plan->policy));
    NEED(request);
    TRY(ask(sandbox, request, file, &answer));
    deliver(&sandbox->events, &answer);
    return 0;
}

void binder_link_close(struct binder_link *link)
{
    if (link->socket >= 0 && shutdown(link->socket, SHUT_WR) == 0)
        TEMP_FAILURE_RETRY(poll(&(struct pollfd){link->socket, POLLIN, 0}, 1, END_MILLISECONDS));
    fd_close(&link->socket);
}
