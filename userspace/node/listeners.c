/* The agent's clients: hooks, Prometheus through a frontend, and NRI through the plugin. */
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "ipc/helper.h"
#include "ipc/protocol.h"
#include "ipc/unix.h"
#include "node/assignment.h"
#include "node/node.h"
#include "node/nri.h"
#include "node/paths.h"
#include "telemetry/page.h"

#define PATIENCE_MILLISECONDS 10000
#define WEB_REQUEST_BYTES_MAX 4096

CALLBACK(on_hook_request)
{
    SCOPED_FD hook = fd;
    SCOPED_MESSAGE request = {0};

    if (message_receive(hook, MESSAGE_BYTES_MAX, &request) == 0)
        pods_serve_hook(context, request.json, hook);
}

/* Only root can reach the socket. */
CALLBACK(on_hook)
{
    struct node *node = context;
    struct timeval patience = timeval_of(PATIENCE_MILLISECONDS);
    SCOPED_FD hook = accept4(fd, NULL, NULL, SOCK_CLOEXEC);

    if (hook >= 0 &&
        event_base_once(node->loop, hook, EV_READ, on_hook_request, node, &patience) == 0)
        fd_take(&hook);
}

int node_check_ready(const struct node *node)
{
    const char *obstacle = node->obstacle.text;

    if (!node->config)
        return fail(EAGAIN, "the ConfigMap has never been good");
    if (!node->hook)
        return fail(EAGAIN, "%s", obstacle);
    if (!node->runtime_known)
        return fail(EAGAIN, "the container runtime does not answer");
    if (node->base_spec_active || (node->nri_ready && !node->options.base_spec))
        return node->caught_up ? 0 : fail(EAGAIN, "the running pods are being bound");
    if (!node->options.base_spec && !node->options.try_base_spec)
        return fail(EAGAIN, "the runtime has no NRI; turn it on, or set baseRuntimeSpec.enabled");
    return fail(EAGAIN, "%s%s", node->options.base_spec ? "" : "the runtime has no NRI, and ",
                *obstacle
                    ? obstacle
                    : "containerd runs without the hook in its base spec; restart the agent's pod");
}

CALLBACK(on_web)
{
    struct node *node = context;
    SCOPED_MESSAGE request = {0};
    SCOPED_FREE char *text = NULL;
    int result = message_receive(fd, WEB_REQUEST_BYTES_MAX, &request);
    const char *op = json_member(request.json, "op") ?: "";

    if (result != -EAGAIN && request.fd_count != 1)
        child_close(&node->web);
    if (request.fd_count != 1)
        return;
    if (text_is(op, "metrics"))
        result = node_metrics_render(node, &text);
    else if (text_is(op, "readyz"))
        result = node_check_ready(node);
    json_t *answer = json_pack("{ss*}", "text", text);
    message_answer(request.fds[0], answer ? result : fail(ENOMEM, "out of memory"), answer, NULL,
                   0);
}

/* Starts a frontend, with `start` and `socket` for its first message. It takes over `start`. */
static int start_frontend(struct node *node, const char *role, json_t *start, int socket,
                          struct child *out)
{
    SCOPED(helper_close) struct helper child = HELPER_NONE;
    json_auto_t *owned = start;

    TRY(helper_run(node->program, HELPER_CONFINED, &node->caller,
                   (struct helper_setup){.name = role}, &child));
    out->link = fd_take(&child.socket);
    return message_send(out->link, TAKE(owned), &socket, 1);
}

static int start_web(struct node *node)
{
    TRY(start_frontend(node, FRONTEND_METRICS, json_pack("{si}", "patience", PATIENCE_MILLISECONDS),
                       node->web_socket, &node->web));
    return loop_watch(node->loop, node->web.link, on_web, node, &node->web.readable);
}

static int make_trust_folder(const char *uid)
{
    SCOPED_ARENA arena = {0};
    const char *own = arena_printf(&arena, NODE_PODS "/%s", uid);
    const char *trust = arena_printf(&arena, NODE_PODS "/%s/" POD_TRUST, uid);

    NEED(own && trust);
    if (!pod_uid_is_sound(uid))
        return fail(EINVAL, "that is not a pod's uid");
    if ((mkdir(own, 0700) < 0 && errno != EEXIST) || (mkdir(trust, 0755) < 0 && errno != EEXIST))
        return fail_errno("cannot make %s", trust);
    return 0;
}

static void close_nri(struct node *node)
{
    child_close(&node->nri);
    json_decref(TAKE(node->nri_terms));
    node->nri_ready = false;
}

CALLBACK(on_nri)
{
    struct node *node = context;
    SCOPED_MESSAGE request = {0};
    int result = message_receive(fd, WEB_REQUEST_BYTES_MAX, &request);

    if (result == 0 && request.fd_count == 1) {
        result = make_trust_folder(json_member(request.json, "trust") ?: "");
        message_answer(request.fds[0], result, NULL, NULL, 0);
    } else if (result == 0) {
        node->nri_ready = true;
        say("the NRI plugin is connected");
    } else if (result != -EAGAIN) {
        close_nri(node);
    }
}

static int start_nri(struct node *node)
{
    SCOPED_FD socket = unix_connect(node->options.nri, SOCK_STREAM);

    TRY(socket);
    TRY(start_frontend(
        node, FRONTEND_NRI,
        json_pack("{ss ss}", "namespace", node->options.own_namespace, "hook", node->hook), socket,
        &node->nri));
    return loop_watch(node->loop, node->nri.link, on_nri, node, &node->nri.readable);
}

static int tend_nri(struct node *node)
{
    json_auto_t *terms = json_pack("{sO* sO*}", "config", node->config, "handlers", node->handlers);

    NEED(terms);
    if (node->nri.link < 0)
        TRY(start_nri(node));
    if (json_equal(terms, node->nri_terms))
        return 0;
    json_decref(node->nri_terms);
    node->nri_terms = json_incref(terms);
    return message_send(node->nri.link, json_incref(terms), NULL, 0);
}

void listeners_tend(struct node *node)
{
    if (node->web.link < 0 && start_web(node) < 0)
        child_close(&node->web);
    if (node->options.nri && node->hook && tend_nri(node) < 0)
        close_nri(node);
}

int listeners_open(struct node *node)
{
    loop_event *accepting;

    node->nri = node->web = CHILD_NONE;
    if ((node->program = open("/proc/self/exe", O_PATH | O_CLOEXEC)) < 0)
        return fail_errno("cannot open the agent's own program");
    TRY(node->web_socket = page_listen("--metrics", node->options.metrics));
    int hooks = unix_listen(NODE_SOCKET, SOCK_SEQPACKET, 0600);
    TRY(hooks);
    return loop_watch(node->loop, hooks, on_hook, node, &accepting);
}
