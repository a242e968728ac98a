/* bailey-gateway: started by a supervisor, whose socket is its standard input. */
#include <malloc.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "gateway/control.h"
#include "gateway/wire.h"

/* Connections that keep waking each other must not keep the rest from being polled. */
#define CALLBACKS_PER_POLL 128
#define LAST_BYTES_MILLISECONDS 1000

static void on_request(evutil_socket_t fd, short what, void *context)
{
    struct gateway *gateway = context;

    (void)what;
    if (control_serve(gateway, fd) == 0)
        return;
    event_del(event_base_get_running_event(gateway->loop));
    event_base_loopbreak(gateway->loop);
}

static bool is_still_sending(const struct gateway *gateway)
{
    const struct wire *wire;

    LIST_FOREACH(wire, &gateway->outbound, link)
    if (!wire->failed && (wire->route.unseen ? !wire->shut : !buffer_is_empty(wire->out)))
        return true;
    return gateway->dials > 0;
}

/* A command may send and exit at once. What it sent still gets a moment to leave. */
static void finish(struct gateway *gateway)
{
    approvals_close(gateway);
    event_base_loop(gateway->loop, EVLOOP_NONBLOCK);
    for (int waited = 0; waited < LAST_BYTES_MILLISECONDS && is_still_sending(gateway); waited++) {
        event_base_loopexit(gateway->loop, &(struct timeval){.tv_usec = 1000});
        event_base_dispatch(gateway->loop);
    }
    report_close(gateway);
}

static int prepare_process(void)
{
    struct rlimit files;
    struct stat input;

    if (fstat(STDIN_FILENO, &input) < 0)
        return fail_errno("cannot look at its standard input");
    if (!S_ISSOCK(input.st_mode))
        return fail(EINVAL, "bailey starts this program itself; see bailey run --help");
    /* This comes before any secret: no core file, no ptrace, no /proc/PID/mem. */
    if (prctl(PR_SET_DUMPABLE, 0) < 0 || signal(SIGPIPE, SIG_IGN) == SIG_ERR ||
        getrlimit(RLIMIT_NOFILE, &files) < 0)
        return fail_errno("cannot protect the process");
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    /* The gateway is outside the sandbox's cgroup, yet the sandbox drives its use of memory. */
    setrlimit(RLIMIT_DATA, &(struct rlimit){GATEWAY_MEMORY_MAX, GATEWAY_MEMORY_MAX});
    /* Buffers come and go with each request, so keep malloc from resizing the heap each time. */
    mallopt(M_TRIM_THRESHOLD, 4 << 20);
    return 0;
}

static int serve(struct gateway *gateway)
{
    struct event_config *config = event_config_new();

    NEED(config);
    event_config_require_features(config, EV_FEATURE_ET);
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
    event_config_set_max_dispatch_interval(config, NULL, CALLBACKS_PER_POLL, 0);
    gateway->loop = event_base_new_with_config(config);
    event_config_free(config);
    NEED(gateway->loop);
    TRY(gateway_watch(gateway, STDIN_FILENO, on_request, gateway));
    if (event_base_dispatch(gateway->loop) < 0)
        return fail_errno("the event loop failed");
    if (gateway->reporter)
        finish(gateway);
    return 0;
}

int main(void)
{
    static struct gateway gateway = {
        .spare_pipe = {-1, -1}, .spare_fd = -1, .names_file = -1, .authority_file = -1};

    if (prepare_process() < 0 || serve(&gateway) < 0) {
        say("gateway: %s", error_message());
        _exit(1);
    }
    _exit(0);
}
