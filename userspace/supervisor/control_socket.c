#include "supervisor/control_socket.h"

#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/event_bytes.h"
#include "base/text.h"
#include "ipc/parcel.h"
#include "ipc/peer.h"
#include "policy/flat.h"
#include "policy/merge.h"
#include "sandbox/update.h"

#define LOG_SIZE (1 << 20)
#define CALLER_PATIENCE_SECONDS 2

/* The state folder's own path may be too long for a socket's address. */
static struct sockaddr_un address_of(const struct state *state, const char *id)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" CONSOLE_FOLDER "/%s",
             state->fd, id);
    return address;
}

int console_connect(const struct state *state, const char *id)
{
    struct sockaddr_un address = address_of(state, id);
    SCOPED_FD fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
        return fd_take(&fd);
    if (errno == ENOENT || errno == ECONNREFUSED)
        return fail(ESRCH, "the sandbox %s is not running", id);
    return fail_errno("cannot reach the sandbox %s", id);
}

int console_open(struct console *console, struct sandbox *sandbox, const struct request *request,
                 const char *program)
{
    const struct state *state = &sandbox->machine->state;
    struct sockaddr_un address = address_of(state, sandbox->id);
    const char *path =
        arena_printf(sandbox->plan->arena, "%s/" CONSOLE_FOLDER "/%s", state->path, sandbox->id);

    NEED(path);
    console->sandbox = sandbox;
    console->request = request;
    console->program = program;
    clock_gettime(CLOCK_REALTIME, &console->started);
    TRY(record_add(&sandbox->record, ENTRY_SOCKET, path));
    console->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (console->listener < 0 || (console->poll = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (mkdirat(state->fd, CONSOLE_FOLDER, 0700) < 0 && errno != EEXIST) ||
        bind(console->listener, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        listen(console->listener, CONSOLE_READERS_MAX) < 0 ||
        epoll_ctl(console->poll, EPOLL_CTL_ADD, console->listener,
                  &(struct epoll_event){.events = EPOLLIN}) < 0)
        return fail_errno("cannot make the socket %s", path);
    return 0;
}

/* A reader is watched only while records wait for it. */
static void watch(const struct console *console, const struct reader *reader, int operation)
{
    epoll_ctl(console->poll, operation, reader->fd,
              &(struct epoll_event){.events = reader->at < console->log_end ? EPOLLOUT : 0});
}

static void forget_older_half(struct console *console)
{
    size_t size = console->log_end - console->log_start, at = 0;
    struct audit_event event;
    uint32_t lost;

    for (int used = 1; at < LOG_SIZE / 2; at += used)
        if ((used = event_decode(console->log + at, size - at, &event, &lost)) <= 0)
            used = (int)(size - at);
    memmove(console->log, console->log + at, size - at);
    console->log_start += at;
}

void console_note(struct console *console, const struct audit_event *event)
{
    struct audit_event timed = *event;
    uint64_t before = console->log_end;

    if (!console->log && !(console->log = malloc(LOG_SIZE)))
        return;
    if (console->log_end - console->log_start > LOG_SIZE - EVENT_BYTES_MAX)
        forget_older_half(console);
    if (!timed.time.tv_sec)
        clock_gettime(CLOCK_REALTIME, &timed.time);
    console->log_end += event_encode(&timed, 0, console->log + (before - console->log_start));
    for (size_t i = 0; i < console->reader_count; i++)
        if (console->readers[i].at == before)
            watch(console, &console->readers[i], EPOLL_CTL_MOD);
}

/* False for a reader that has gone, or has fallen behind the log. It never delays the task. */
static bool feed(const struct console *console, struct reader *reader)
{
    if (reader->at < console->log_start)
        return false;
    ssize_t sent = send(reader->fd, console->log + (reader->at - console->log_start),
                        console->log_end - reader->at, MSG_DONTWAIT | MSG_NOSIGNAL);

    reader->at += sent > 0 ? sent : 0;
    return sent >= 0 || errno == EAGAIN;
}

/* A sandbox runs as its caller, and a wide grant may show it this socket. */
static int check_caller(int fd)
{
    struct ucred peer;

    if (peer_identify(fd, &peer) < 0 || peer.uid != geteuid())
        return fail(EPERM, "only the user who started a sandbox may reach it, from outside any");
    return 0;
}

/* With "add" the lines join the policy; with "lines" they take its place. */
static int update(const struct console *console, const json_t *request)
{
    const struct policy *policy = console->sandbox->plan->policy;
    const json_t *add = json_object_get(request, "add");
    struct policy next = {.arena = policy->arena, .published = policy->published};

    if (add) {
        TRY(policy_copy(policy, &next));
        memset(&next.rules, 0, sizeof(next.rules));
        next.written_rules = 0;
    }
    VEC_EACH (rule, &policy->rules)
        if (add && rule->origin.layer != LAYER_BASELINE)
            TRY(policy_add_rule(&next, *rule));
    VEC_EACH (file, &policy->files)
        if (!add)
            TRY(VEC_PUSH(next.arena, &next.files, *file));
    TRY(policy_unflatten(&next, add ?: json_object_get(request, "lines")));
    TRY(policy_merge_baseline(&next));
    return sandbox_replace_policy(console->sandbox, console->request, &next);
}

static int add_reader(struct console *console, int fd)
{
    if (console->reader_count == CONSOLE_READERS_MAX)
        return fail(EBUSY, "its events have %d readers already", CONSOLE_READERS_MAX);
    struct reader reader = {fcntl(fd, F_DUPFD_CLOEXEC, 0), console->log_start};
    if (reader.fd < 0)
        return fail_errno("cannot keep the connection");
    console->readers[console->reader_count++] = reader;
    watch(console, &reader, EPOLL_CTL_ADD);
    return 0;
}

static int serve_request(struct console *console, int fd)
{
    const struct timeval wait = {.tv_sec = CALLER_PATIENCE_SECONDS};
    SCOPED_PARCEL request = {0};

    TRY(check_caller(fd));
    if (setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &wait, sizeof(wait)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &wait, sizeof(wait)) < 0)
        return fail_errno("cannot set a time limit");
    TRY(parcel_receive(fd, &request));
    const char *op = json_member(request.json, "op") ?: "";

    if (text_is(op, "revise"))
        return update(console, request.json);
    if (text_is(op, "events"))
        return add_reader(console, fd);
    return text_is(op, "describe") ? 0 : fail(ENOTSUP, "it does not know that request");
}

static void drop_reader(struct console *console, size_t index)
{
    epoll_ctl(console->poll, EPOLL_CTL_DEL, console->readers[index].fd, NULL);
    close(console->readers[index].fd);
    console->readers[index] = console->readers[--console->reader_count];
}

void console_serve(void *context)
{
    struct console *console = context;
    SCOPED_FD fd = accept4(console->listener, NULL, NULL, SOCK_CLOEXEC);

    if (fd >= 0) {
        int result = serve_request(console, fd);

        parcel_answer(fd, result,
                      json_pack("{ss si so so sI}", "sandbox", console->sandbox->id, "pid",
                                getpid(), "started", json_time(console->started), "program",
                                json_text(console->program), "recent_bytes",
                                (json_int_t)(console->log_end - console->log_start)),
                      NULL, 0);
    }
    for (size_t i = console->reader_count; i-- > 0;) {
        if (feed(console, &console->readers[i]))
            watch(console, &console->readers[i], EPOLL_CTL_MOD);
        else
            drop_reader(console, i);
    }
}

void console_close(struct console *console)
{
    while (console->reader_count > 0) {
        feed(console, &console->readers[0]);
        drop_reader(console, 0);
    }
    fd_close(&console->listener);
    fd_close(&console->poll);
    free(TAKE(console->log));
}
