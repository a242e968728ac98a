#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "ipc/helper.h"
#include "ipc/message.h"
#include "node/assignment.h"
#include "node/cri.h"
#include "node/handlers.h"
#include "node/node.h"
#include "node/paths.h"
#include "node/pod_worker.h"
#include "node/record.h"
#include "node/spec.h"

/* Long enough for Prometheus to see the last counts of a pod that was brief. */
#define LINGER_MILLISECONDS 300000
#define LINGERING_MAX 256
#define STOP_MILLISECONDS 15000
#define MESSAGES_PER_TURN 64
/* The NRI plugin may ask for the folder of a pod that is newer than our list. */
#define FOLDER_GRACE_SECONDS 60

static const char *fact(const json_t *facts, const char *key)
{
    return json_member(facts, key) ?: "";
}

/* False if nothing more is waiting. */
static bool hear(struct pod *pod)
{
    SCOPED_MESSAGE message = {0};
    int result = message_receive(pod->worker.link, MESSAGE_BYTES_MAX, &message);
    json_t *event = json_object_get(message.json, "event"),
           *status = json_object_get(message.json, "status");

    if (result < 0 && result != -EAGAIN)
        child_close(&pod->worker);
    if (event) {
        json_object_set(event, "namespace", json_object_get(pod->facts, "namespace"));
        json_object_set(event, "pod", json_object_get(pod->facts, "name"));
        audit_write(&pod->node->audit, event);
    }
    if (status) {
        json_decref(pod->status);
        pod->status = json_incref(status);
    }
    return result == 0;
}

CALLBACK(on_worker)
{
    for (int i = 0; i < MESSAGES_PER_TURN && hear(context); i++)
        continue;
}

static void forget_status(struct pod *pod)
{
    pod->node->lost += json_count(pod->status, "lost");
    json_decref(TAKE(pod->status));
}

static int start_worker(struct pod *pod)
{
    const struct node *node = pod->node;
    struct helper child = HELPER_NONE;
    pid_t pid = helper_fork((struct helper_setup){.name = "bailey-worker"}, &child);

    pod->worker.link = child.socket;
    fd_close(&child.process);

    TRY(pid);
    if (pid == 0) {
        if (pod_worker_run(&node->options, &node->caller, fact(pod->facts, "uid")) < 0)
            say("%s/%s: %s", fact(pod->facts, "namespace"), fact(pod->facts, "name"),
                error_message());
        _exit(0);
    }
    json_decref(TAKE(pod->assignment));
    forget_status(pod);
    int result = loop_watch(node->loop, pod->worker.link, on_worker, pod, &pod->worker.readable);
    if (result < 0)
        child_close(&pod->worker);
    return result;
}

static json_t *make_assignment(const struct node *node, const json_t *facts, const json_t *entry)
{
    const char *name;
    bool refused = assignment_choose(entry, json_member(facts, "wanted"), &name) < 0 ||
                   handler_check(node->handlers, fact(facts, "handler")) < 0;
    json_t *rules = json_object_get(json_object_get(node->config, "policies"), name);
    bool has_secrets = json_array_size(json_object_get(rules, "secrets"));

    json_t *refusal = refused ? json_text(error_message()) : NULL;
    if (refused && !refusal)
        return NULL;
    return json_pack("{ss ss sO sb sb so* sI}", "op", "assign", "policy", name, "rules", rules,
                     "audits", assignment_audits(entry), "privileged",
                     json_flag(entry, "privileged"), "refusal", refusal, "stamp",
                     (json_int_t)(has_secrets ? node->secrets_stamp : 0));
}

static struct pod *find(const struct node *node, const char *uid)
{
    LIST_EACH (pod, &node->pods)
        if (text_is(fact(pod->facts, "uid"), uid))
            return pod;
    return NULL;
}

/* Makes sure that the pod has a worker, and that the worker has the pod's present policy. */
static int keep(struct node *node, json_t *facts, const json_t *entry, struct pod **out)
{
    struct pod *pod = find(node, fact(facts, "uid"));

    if (!pod) {
        NEED(pod = malloc(sizeof(*pod)));
        *pod = (struct pod){.node = node, .worker = CHILD_NONE};
        TAILQ_INSERT_TAIL(&node->pods, pod, siblings);
    }
    if (pod->ended && pod->worker.link >= 0)
        return fail(EAGAIN, "its last pod worker is ending");
    json_incref(facts);
    json_decref(pod->facts);
    pod->facts = facts;
    pod->ended = 0;
    if (pod->worker.link < 0)
        TRY(start_worker(pod));
    json_auto_t *assignment = make_assignment(node, facts, entry);
    NEED(assignment);
    if (!json_equal(assignment, pod->assignment))
        TRY(message_send(pod->worker.link, json_incref(assignment), NULL, 0));
    json_decref(pod->assignment);
    pod->assignment = json_incref(assignment);
    *out = pod;
    return 0;
}

static int pass_on(struct node *node, json_t *request, int hook)
{
    const char *id = spec_annotation(json_object_get(request, "config"), SPEC_POD_ID) ?: "";
    json_auto_t *all = NULL;
    struct pod *pod;

    TRY(cri_list_pods(node->options.cri, &all));
    JSON_EACH (facts, all) {
        if (!text_is(fact(facts, "id"), id))
            continue;
        const json_t *entry = assignment_find(node->config, fact(facts, "namespace"));
        if (!entry)
            return message_answer(hook, 0, NULL, NULL, 0);
        TRY(keep(node, facts, entry, &pod));
        NEED(json_object_set_new(request, "op", json_string("bind")) == 0);
        return message_send(pod->worker.link, json_incref(request), &hook, 1);
    }
    return fail(ENOENT, "the runtime at %s does not list its pod",
                node->options.cri + strlen(HOST_ROOT));
}

void pods_serve_hook(struct node *node, json_t *request, int hook)
{
    int result = pass_on(node, request, hook);

    /* A hook that gets no answer asks again. */
    if (result < 0 && result != -EAGAIN && result != -EPIPE)
        message_answer(hook, result, NULL, NULL, 0);
}

static void dismiss(struct pod *pod)
{
    pod->ended = pod->ended ?: clock_milliseconds();
    shutdown(pod->worker.link, SHUT_WR);
}

/* `kept` has the uids of the pods that are bound and ready. */
static void dismiss_others(struct node *node, const json_t *kept)
{
    size_t lingering = 0;

    LIST_EACH (pod, &node->pods) {
        if (!json_object_get(kept, fact(pod->facts, "uid")))
            dismiss(pod);
        lingering += !!pod->ended;
    }
    LIST_EACH (pod, &node->pods) {
        if (!pod->ended || pod->worker.link >= 0 ||
            (lingering <= LINGERING_MAX && pod->ended + LINGER_MILLISECONDS > clock_milliseconds()))
            continue;
        lingering--;
        TAILQ_REMOVE(&node->pods, pod, siblings);
        forget_status(pod);
        json_decref(pod->facts);
        json_decref(pod->assignment);
        free(pod);
    }
}

int pods_release_others(struct node *node, const json_t *listed)
{
    SCOPED_DIR *dir = dir_open(AT_FDCWD, NODE_PODS);
    struct stat status;
    int result = 0;

    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        const json_t *bound = json_object_get(listed, entry->d_name);
        const struct pod *pod = find(node, entry->d_name);
        bool is_new = listed && !bound && !pod &&
                      fstatat(dirfd(dir), entry->d_name, &status, 0) == 0 &&
                      status.st_ctime + FOLDER_GRACE_SECONDS > time(NULL);

        if (!json_is_true(bound) && !is_new && !(pod && pod->worker.link >= 0))
            result = pod_release(&node->machine, entry->d_name) ?: result;
    }
    return result;
}

static int sync_pod(struct node *node, json_t *facts, const json_t *entry, const json_t *running)
{
    struct pod *pod;

    TRY(keep(node, facts, entry, &pod));
    return message_send(
        pod->worker.link,
        json_pack("{ss sO*}", "op", "sync", "running", json_object_get(running, fact(facts, "id"))),
        NULL, 0);
}

static bool all_are_synced(const struct node *node)
{
    LIST_EACH (pod, &node->pods)
        if (!pod->ended && !json_flag(pod->status, "synced"))
            return false;
    return true;
}

int pods_reconcile(struct node *node)
{
    json_auto_t *listed = json_object();
    json_auto_t *kept = json_object();
    json_auto_t *running = NULL;
    json_auto_t *all = NULL;

    NEED(listed && kept);
    int result =
        cri_list_pods(node->options.cri, &all) ?: cri_list_running(node->options.cri, &running);
    node->runtime_known = result == 0;
    /* Without the list of pods or a valid ConfigMap, nothing is changed. */
    if (result < 0 || !node->config)
        return result;
    JSON_EACH (facts, all) {
        const json_t *entry = assignment_find(node->config, fact(facts, "namespace"));

        NEED(json_object_set_new(listed, fact(facts, "uid"), json_boolean(entry)) == 0);
        /* A pod whose pause container has died may have others that run on. */
        if (!entry || !(json_flag(facts, "ready") || json_object_get(running, fact(facts, "id"))))
            continue;
        NEED(json_object_set_new(kept, fact(facts, "uid"), json_true()) == 0);
        int synced = sync_pod(node, facts, entry, running);
        result = synced == -EAGAIN ? result : synced ?: result;
    }
    dismiss_others(node, kept);
    node->caught_up |= result == 0 && all_are_synced(node);
    TRY(pods_release_others(node, listed));
    TRY(pins_prune(&node->machine.state, &node->machine.hierarchy));
    return result;
}

void pods_stop(struct node *node)
{
    uint64_t deadline = clock_milliseconds() + STOP_MILLISECONDS;

    LIST_EACH (pod, &node->pods)
        dismiss(pod);
    LIST_EACH (pod, &node->pods) {
        while (pod->worker.link >= 0 && clock_milliseconds() < deadline)
            if (!hear(pod) && pod->worker.link >= 0)
                poll(&(struct pollfd){.fd = pod->worker.link, .events = POLLIN}, 1, 100);
        child_close(&pod->worker);
    }
}
