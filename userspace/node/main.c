/* bailey-node, the DaemonSet's program. Its frontends are the same program under other names. */
#include <malloc.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/exit_codes.h"
#include "base/limit.h"
#include "base/replace.h"
#include "base/text.h"
#include "ipc/protocol.h"
#include "ipc/signals.h"
#include "node/assignment.h"
#include "node/config.h"
#include "node/cri.h"
#include "node/daemon_set.h"
#include "node/handlers.h"
#include "node/install.h"
#include "node/nri.h"
#include "node/paths.h"
#include "telemetry/web.h"

#define TICK_MILLISECONDS 2000
#define CONFIG_BYTES_MAX (8 << 20) /* it must fit in a message, with room to spare */

/* The file is written first, so that what the hook knows is never older than what is enforced. */
static int reload(struct node *node)
{
    json_auto_t *config = NULL;

    TRY(config_read(node->options.config, node->options.exempt, &config));
    SCOPED_FREE char *text = json_dumps(config, JSON_COMPACT);
    NEED(text);
    if (strlen(text) > CONFIG_BYTES_MAX)
        return fail(E2BIG, "with what they use, the policies come to more than %d MiB",
                    CONFIG_BYTES_MAX >> 20);
    TRY(file_replace(AT_FDCWD, NODE_CONFIG, blob_of(text), 0600));
    json_decref(node->config);
    node->config = json_incref(config);
    return 0;
}

static void look_at_files(struct node *node)
{
    uint64_t stamp = folder_stamp(node->options.config);

    node->secrets_stamp = folder_stamp(node->options.secrets);
    if (stamp == node->config_stamp)
        return;
    node->config_stamp = stamp;
    node->config_valid = reload(node) == 0;
    node->config_errors += !node->config_valid;
    if (node->config_valid)
        say("the ConfigMap is in force");
    else
        say("the ConfigMap is refused, and nothing has changed: %s", error_message());
}

/* While the runtime does not answer, its last list of handlers stays in use. */
static void look_at_handlers(struct node *node)
{
    json_auto_t *containerd = NULL;
    json_t *judged = cri_configuration(node->options.cri, &containerd) < 0
                         ? NULL
                         : handlers_judge(containerd, node->options.handlers);

    if (!judged)
        return;
    json_decref(node->handlers);
    node->handlers = judged;
}

CALLBACK(on_tick)
{
    static char last[256];
    struct node *node = context;

    look_at_files(node);
    look_at_handlers(node);
    listeners_tend(node);
    if (pods_reconcile(node) == 0) {
        *last = '\0';
    } else if (strncmp(last, error_message(), sizeof(last) - 1) != 0) {
        say("%s", error_message());
        snprintf(last, sizeof(last), "%s", error_message());
    }
}

CALLBACK(on_signal)
{
    struct node *node = context;
    struct signalfd_siginfo info;

    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
    if (read(fd, &info, sizeof(info)) == sizeof(info) && info.ssi_signo != SIGCHLD &&
        info.ssi_signo != SIGHUP)
        event_base_loopbreak(node->loop);
}

static int start(struct arena *arena, struct node *node)
{
    struct timeval interval = timeval_of(TICK_MILLISECONDS);

    TAILQ_INIT(&node->pods);
    NEED(node->loop = event_base_new());
    TRY(signals_catch(node->loop, on_signal, node));
    TRY(node_install(arena, node));
    /* Loading the programs takes much memory, which each pod worker would have to map. */
    malloc_trim(0);

    TRY(audit_open(&node->audit, node->loop, (struct audit_settings){.path = "/dev/stderr"}));
    assignment_load(&node->config);
    TRY(listeners_open(node));
    loop_event *tick = event_new(node->loop, -1, EV_PERSIST, on_tick, node);
    NEED(tick && event_add(tick, &interval) == 0);
    on_tick(-1, 0, node);
    return 0;
}

/* Unless the DaemonSet is known to be deleted, this is a restart, and every rule stays. */
static int stop(struct node *node)
{
    int deleted = daemon_set_is_deleted(&node->options);

    if (deleted < 0)
        say("cannot tell whether bailey is being uninstalled: %s", error_message());
    unlink(NODE_SOCKET);
    child_close(&node->nri);
    pods_stop(node);
    audit_close(&node->audit);
    if (deleted <= 0)
        return 0;
    TRY(node_uninstall(node));
    say("this node is clean");
    return 0;
}

static int serve(int argc, char **argv)
{
    static struct arena arena;
    static struct node node;
    int parsed = node_options_parse(&arena, argc, argv, &node.options);

    if (parsed != 0)
        return parsed;
    if (node.options.uninstall)
        return daemon_set_delete(&node.options);
    umask(022);
    descriptor_limit_raise();
    TRY(caller_identify(&arena, &node.caller));
    TRY(start(&arena, &node));
    if (event_base_dispatch(node.loop) < 0)
        return fail_errno("the event loop failed");
    return stop(&node);
}

int main(int argc, char **argv)
{
    const char *role = argc == 1 ? argv[0] : "";
    int result = text_is(role, FRONTEND_METRICS) ? web_main()
                 : text_is(role, FRONTEND_NRI)   ? nri_main()
                                                 : serve(argc, argv);

    if (result < 0)
        say("%s", error_message());
    return result < 0 ? EXIT_REFUSED : 0;
}
