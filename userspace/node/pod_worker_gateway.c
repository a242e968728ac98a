/*
 * A pod's gateway. It works in the pod's network namespace, so that its connections are the pod's
 * to the cluster and its network policies. gVisor takes that namespace's addresses for itself, so
 * there it works in the agent's.
 */
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/path.h"
#include "base/replace.h"
#include "base/text.h"
#include "enforce/tc.h"
#include "ipc/packet.h"
#include "node/assignment.h"
#include "node/paths.h"
#include "node/pod_worker.h"
#include "node/spec.h"
#include "plan/resolve/network_variables.h"
#include "policy/compile/compile.h"

#define AGENT_STORE "/etc/ssl/certs/ca-certificates.crt"
#define STORE_BYTES_MAX (32 << 20)

static const char *const stores[] = {POD_TRUST "/" POD_PEM_STORE, POD_TRUST "/" POD_JAVA_STORE};

static int complete_plan(struct pod_worker *worker, struct plan *plan)
{
    struct network_files *files = &plan->resolved.network;

    plan->caller = worker->machine.caller;
    plan->egress = (struct egress){0};
    *files = (struct network_files){.pem_store = stores[0], .java_store = stores[1]};
    TRY(compile_names(plan->arena, plan->policy, &plan->egress));
    TRY(compile_labels(plan->arena, plan->policy, &plan->table, &plan->egress));
    network_find_proxy(files);
    if (egress_opens_tls(&plan->egress))
        files->host_store = getenv("SSL_CERT_FILE") ?: AGENT_STORE;
    VEC_EACH (secret, &plan->policy->secrets) {
        const char *placeholder = pod_placeholder(plan->arena, secret->name, worker->uid);

        NEED(placeholder);
        TRY(VEC_PUSH(plan->arena, &files->placeholders, placeholder));
    }
    plan->mounts.count = 0;
    ARRAY_EACH (store, stores)
        TRY(VEC_PUSH(plan->arena, &plan->mounts,
                     (struct mount){.kind = MOUNT_FILE, .path = *store}));
    return 0;
}

/* All that a running gateway cannot change. */
static json_t *terms_of(const struct pod_worker *worker, const struct plan *plan)
{
    json_t *terms = json_pack("[b]", egress_opens_tls(&plan->egress));

    VEC_EACH (secret, &plan->policy->secrets)
        json_array_append_new(terms,
                              json_pack("[s s s? O?]", secret->name, secret->from, secret->header,
                                        json_object_get(worker->assignment, "stamp")));
    return terms;
}

void pod_worker_stop_gateway(struct pod_worker *worker)
{
    struct network *gateway = &worker->gateway;

    if (gateway->started && network_stop(gateway) < 0)
        pod_worker_complain(worker, NULL);
    worker->lost += gateway->lost_events;
    worker->bytes_out += gateway->bytes_out;
    json_decref(TAKE(worker->gateway_terms));
    network_init(gateway, worker->uid, &worker->sink);
}

static int launch(void *context)
{
    struct pod_worker *worker = context;
    SCOPED_FD names = openat(worker->folder, POD_NAMES, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    SCOPED_FD authority = openat(worker->folder, POD_AUTHORITY, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    if (names < 0 || authority < 0)
        return fail_errno("cannot write in the pod's folder");
    worker->gateway.cluster = worker->options->cluster_domain;
    memcpy(worker->gateway.pod_files, (int[]){names, authority}, sizeof(worker->gateway.pod_files));
    TRY(network_start(&worker->gateway, &worker->pod->bound.planned.plan));
    return network_read_stores(&worker->gateway);
}

static int save_stores(const struct pod_worker *worker, const struct plan *plan)
{
    if (mkdirat(worker->folder, POD_TRUST, 0755) < 0 && errno != EEXIST)
        return fail_errno("cannot write in the pod's folder");
    VEC_EACH (store, &plan->mounts)
        if (store->content)
            TRY(file_replace(worker->folder, store->path,
                             (struct blob){store->content, store->size}, 0644));
    return 0;
}

static int wire(struct pod_worker *worker)
{
    int sockets[2][TPROXY_SOCKETS];

    memset(sockets, -1, sizeof(sockets));
    int result = pod_links_wire(&worker->links, &worker->pod->bound.binding, sockets);
    ARRAY_EACH (family, sockets) {
        if (result == 0 && **family >= 0)
            result = network_listen(&worker->gateway, *family);
        ARRAY_EACH (fd, *family)
            fd_close(fd);
    }
    return result;
}

/* It is wired last, so that until it has its rules a lookup waits and is not refused. */
static int start(struct pod_worker *worker, const struct plan *plan)
{
    bool own_stack = worker->pod->bound.binding.entry.flags & BLY_BIND_OWN_STACK;

    TRY(own_stack ? launch(worker) : in_network(worker->network, launch, worker));
    TRY(save_stores(worker, plan));
    TRY(network_bind_secrets(&worker->gateway));
    TRY(network_set_rules(&worker->gateway, &plan->egress));
    return wire(worker);
}

int pod_worker_tend_gateway(struct pod_worker *worker)
{
    struct network *gateway = &worker->gateway;

    if (!worker->pod || !(worker->pod->bound.binding.entry.flags & BLY_BIND_STEERED)) {
        pod_worker_stop_gateway(worker);
        return 0;
    }
    struct plan *plan = &worker->pod->bound.planned.plan;
    if (gateway->plan && gateway->gateway.socket >= 0)
        return 0;
    int result = plan->caller ? 0 : complete_plan(worker, plan);
    json_auto_t *terms = result < 0 ? NULL : terms_of(worker, plan);
    gateway->plan = plan;
    if (gateway->gateway.socket >= 0 && json_equal(terms, worker->gateway_terms) &&
        network_set_rules(gateway, &plan->egress) == 0)
        return 0;
    /* One that has the old rules must not go on. */
    pod_worker_stop_gateway(worker);
    if (result == 0 && (result = start(worker, plan)) == 0)
        worker->gateway_terms = json_incref(terms);
    else
        pod_worker_stop_gateway(worker);
    return result;
}

/* Only the pod's own emptyDir is written, since any other volume could be the host's. */
static int fill_declared(const struct pod_worker *worker, const char *source)
{
    SCOPED_ARENA arena = {0};
    const char *ending = arena_printf(&arena, "/pods/%s/volumes/kubernetes.io~empty-dir/%s",
                                      worker->uid, path_name(source));
    struct open_how how = {.flags = O_PATH | O_DIRECTORY | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT};
    SCOPED_FD host = open(HOST_ROOT, O_PATH | O_CLOEXEC);

    NEED(ending);
    if (!text_ends_with(source, ending))
        return fail(EINVAL, POD_TRUST_FOLDER " must be an emptyDir volume, with no subPath");
    SCOPED_FD folder = (int)syscall(SYS_openat2, host, source, &how, sizeof(how));
    if (folder < 0)
        return fail_errno("cannot open the volume of " POD_TRUST_FOLDER);
    ARRAY_EACH (store, stores) {
        struct blob content;

        TRY(file_load(&arena, worker->folder, *store, STORE_BYTES_MAX, &content));
        TRY(file_replace(folder, path_name(*store), content, 0644));
    }
    return 0;
}

int pod_worker_equip(struct pod_worker *worker, const struct container_info *info,
                     struct bound_cgroup *bound_cgroup)
{
    const char *source = spec_mount_source(info->config, POD_TRUST_FOLDER);
    const struct plan *plan = worker->gateway.plan;

    bound_cgroup->equipped = !plan || !egress_opens_tls(&plan->egress);
    if (bound_cgroup->equipped || !source)
        return 0;
    if (!path_within(source, NODE_PODS))
        TRY(fill_declared(worker, source));
    bound_cgroup->equipped = true;
    for (size_t i = 0; i < plan->policy->secrets.count; i++) {
        const struct secret_rule *secret = &plan->policy->secrets.at[i];

        bound_cgroup->equipped &=
            secret->header || text_is(spec_variable(info->config, secret->name) ?: "",
                                      plan->resolved.network.placeholders.at[i]);
    }
    return 0;
}
