#include "egress/network.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/event_bytes.h"
#include "base/fd.h"
#include "base/text.h"
#include "egress/netns_helper.h"
#include "ipc/packet.h"
#include "netrules/egress_parcel.h"

#define GATEWAY_PROGRAM "bailey-gateway"
#define RELAY_BUFFER_SIZE ((size_t)8 * EVENT_BYTES_MAX)
#define STORE_BYTES_MAX (32 << 20)
#define GATEWAY_PATIENCE_SECONDS 60
#define CATCH_UP_READS 16
#define STOP_MILLISECONDS 5000
#define REVOKE_MILLISECONDS 60000

void network_init(struct network *network, const char *sandbox, const struct event_sink *sink)
{
    *network = (struct network){.sandbox = sandbox,
                                .sink = sink,
                                .gateway = HELPER_NONE,
                                .netns_helper = HELPER_NONE,
                                .secrets = HELPER_NONE,
                                .stores = {{-1, -1}, {-1, -1}},
                                .port_forward = -1,
                                .events = -1};
}

/* A gateway that hangs must not keep the supervisor from its deadline. 0 waits for ever. */
static void set_patience(const struct network *network, time_t seconds)
{
    const struct timeval wait = {.tv_sec = seconds};

    setsockopt(network->gateway.socket, SOL_SOCKET, SO_RCVTIMEO, &wait, sizeof(wait));
    setsockopt(network->gateway.socket, SOL_SOCKET, SO_SNDTIMEO, &wait, sizeof(wait));
}

static int give_up(struct network *network, int result)
{
    /* A late answer would be taken for that of the next request. */
    helper_stop(&network->gateway, 0);
    return fail_within(result, "the gateway");
}

static int network_await(struct network *network)
{
    SCOPED_PARCEL answer = {0};

    if (!network->answer_due)
        return 0;
    network->answer_due = false;
    int result = parcel_await(network->gateway.socket, &answer);
    if (json_count(answer.json, "bytes_out") > network->bytes_out)
        network->bytes_out = json_count(answer.json, "bytes_out");
    return result == 0 || result == -EREMOTEIO ? result : give_up(network, result);
}

/* Sends a request, and leaves its answer to network_await(). */
static int tell(struct network *network, json_t *request, const int *fds, size_t fd_count)
{
    json_auto_t *owned = request;

    TRY(network_await(network));
    int result = parcel_send(network->gateway.socket, TAKE(owned), fds, fd_count);
    network->answer_due = result == 0;
    return result < 0 ? give_up(network, result) : 0;
}

static int ask(struct network *network, json_t *request, const int *fds, size_t fd_count)
{
    TRY(tell(network, request, fds, fd_count));
    return network_await(network);
}

static json_t *describe_secrets(const struct plan *plan)
{
    json_auto_t *list = json_array();

    for (size_t i = 0; i < plan->policy->secrets.count; i++) {
        const struct secret_rule *secret = &plan->policy->secrets.at[i];

        if (json_array_append_new(list,
                                  json_pack("{ss ss ss*}", "name", secret->name, "placeholder",
                                            plan->resolved.network.placeholders.at[i], "header",
                                            secret->header)) < 0)
            return NULL;
    }
    return json_incref(list);
}

static json_t *describe_start(const struct network *network)
{
    const struct plan *plan = network->plan;
    const struct setting *upload = &plan->policy->settings[SETTING_UPLOAD];
    json_t *upload_rule = upload->text ? json_text(upload->origin.label) : json_null();

    return json_pack("{ss ss* so* ss* ss* so so sI}", "op", "start", "authority",
                     egress_opens_tls(&plan->egress) ? network->sandbox : NULL, "store",
                     json_text(plan->resolved.network.host_store), "proxy",
                     plan->resolved.network.proxy, "no_proxy", plan->resolved.network.no_proxy,
                     "secrets", describe_secrets(plan), "upload_rule", upload_rule, "upload",
                     (json_int_t)(upload->value < INT64_MAX ? upload->value : INT64_MAX));
}

static int open_store(const struct plan *plan)
{
    const char *path = plan->resolved.network.host_store;
    ACCESS_FILES_AS(plan->caller->uid, plan->caller->gid);
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

    return fd < 0 ? fail_errno("cannot read the CA store %s", path) : fd;
}

static int start_secret_helper(struct network *network)
{
    if (network->secrets.socket >= 0 || network->plan->policy->secrets.count == 0)
        return 0;
    return helper_start("bailey-secrets", NULL, HELPER_OWNER, network->plan->caller, NULL,
                        &network->secrets);
}

static void note_store(struct network *network, const char *path, const struct late_file *file)
{
    VEC_EACH (mount, &network->plan->mounts)
        if (path && mount->kind == MOUNT_FILE && text_is(mount->path, path))
            mount->late = file;
}

/* Making a CA takes as long as making the root, so the root's stores are filled last. */
static int start_with_trust(struct network *network, int events)
{
    const struct network_files *files = &network->plan->resolved.network;
    struct late_file *stores = network->stores;
    SCOPED_FD store = open_store(network->plan);
    int ends[2];

    TRY(store);
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno("cannot make a pipe");
    SCOPED_FD writing = ends[1];
    stores[0].written = stores[1].written = ends[0];
    if ((stores[0].content = memfd_create("bailey-pem", MFD_CLOEXEC)) < 0 ||
        (stores[1].content = memfd_create("bailey-java", MFD_CLOEXEC)) < 0)
        return fail_errno("cannot make a memory file");
    note_store(network, files->pem_store, &stores[0]);
    note_store(network, files->java_store, &stores[1]);
    /* The gateway closes what came with a request when it has answered. */
    return tell(network, describe_start(network),
                (int[]){events, store, stores[0].content, stores[1].content, writing}, 5);
}

static void close_stores(struct network *network)
{
    fd_close(&network->stores[0].content);
    fd_close(&network->stores[1].content);
    fd_close(&network->stores[0].written);
    network->stores[1].written = -1;
}

int network_read_stores(struct network *network)
{
    TRY(network_await(network));
    VEC_EACH (mount, &network->plan->mounts) {
        const struct late_file *file = TAKE(mount->late);
        struct blob content;

        if (!file)
            continue;
        if (lseek(file->content, 0, SEEK_SET) < 0)
            return fail_errno("cannot read the sandbox's CA store");
        TRY(fd_read_all(network->plan->arena, file->content, STORE_BYTES_MAX, &content));
        mount->content = content.data;
        mount->size = content.size;
    }
    close_stores(network);
    return 0;
}

int network_start(struct network *network, struct plan *plan)
{
    int ends[2];

    network->plan = plan;
    network->started = true;
    NEED(network->unread = malloc(RELAY_BUFFER_SIZE));
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return fail_errno("cannot make a pipe");
    network->events = ends[0];
    SCOPED_FD events = ends[1];
    TRY(helper_start(GATEWAY_PROGRAM, network->deferred ? &network->program : NULL, HELPER_CONFINED,
                     plan->caller, network->cgroup, &network->gateway));
    set_patience(network, GATEWAY_PATIENCE_SECONDS);
    if (network->cluster)
        TRY(ask(network, json_pack("{ss ss}", "op", "pod", "cluster", network->cluster),
                network->pod_files, COUNT(network->pod_files)));
    if (plan->resolved.network.host_store)
        return start_with_trust(network, events);
    return tell(network, describe_start(network), &events, 1);
}

void network_defer(struct network *network)
{
    network->deferred = true;
    helper_note(GATEWAY_PROGRAM, &network->program);
}

int network_attach(struct network *network, pid_t process)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/ns/net", process);
    SCOPED_FD inside = open(path, O_RDONLY | O_CLOEXEC);
    if (inside < 0)
        return fail_errno("cannot open the sandbox's network namespace");
    close_stores(network);
    if (network->claim_follows)
        TRY(start_secret_helper(network));
    TRY(network_await(network));
    return netns_helper_start(inside, network->gateway.socket, network->port_forward,
                              &network->plan->policy->published, network->plan->caller,
                              &network->netns_helper);
}

int network_listen(struct network *network, const int sockets[TPROXY_SOCKETS])
{
    return ask(network, json_pack("{ss}", "op", "listen"), sockets, TPROXY_SOCKETS);
}

static int send_sources(struct network *network, int to_gateway)
{
    json_auto_t *sources = json_array();

    VEC_EACH (secret, &network->plan->policy->secrets)
        NEED(json_array_append_new(
                 sources, json_pack("{ss ss}", "name", secret->name, "from", secret->from)) == 0);
    TRY(start_secret_helper(network));
    int result =
        parcel_send(network->secrets.socket, json_pack("{sO}", "secrets", sources), &to_gateway, 1);
    return result < 0 ? fail_within(result, "the secret helper") : 0;
}

int network_bind_secrets(struct network *network)
{
    int ends[2];

    if (network->plan->policy->secrets.count == 0)
        return 0;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno("cannot make a socket pair");
    SCOPED_FD from_helper = ends[0];
    int result = send_sources(network, ends[1]);
    fd_close(&ends[1]);
    TRY(result);
    /* Each source has its own time limit. */
    set_patience(network, 0);
    result = ask(network, json_pack("{ss}", "op", "secrets"), &from_helper, 1);
    set_patience(network, GATEWAY_PATIENCE_SECONDS);
    return result;
}

int network_set_rules(struct network *network, const struct egress *egress)
{
    SCOPED_FD table = -1;
    json_t *packed;

    if (network->gateway.socket < 0)
        return fail(ENETDOWN, "the gateway has ended, so this sandbox has no network");
    TRY(egress_pack(egress, &packed, &table));
    return ask(network,
               json_pack("{ss so sb}", "op", "rules", "egress", packed, "audits",
                         policy_audits(network->plan->policy)),
               &table, 1);
}

/* False once the gateway has gone, or has written what no sound gateway would. */
static bool relay_some(struct network *network)
{
    ssize_t got = read(network->events, network->unread + network->unread_size,
                       RELAY_BUFFER_SIZE - network->unread_size);
    size_t size = network->unread_size + (got > 0 ? got : 0), at = 0;
    struct audit_event event;
    uint32_t lost;
    int used;

    if (got <= 0)
        return got < 0 && (errno == EAGAIN || errno == EINTR);
    for (; (used = event_decode(network->unread + at, size - at, &event, &lost)) > 0; at += used) {
        network->lost_events += lost;
        event_emit(network->sink, &event);
    }
    network->unread_size = size - at;
    memmove(network->unread, network->unread + at, network->unread_size);
    return used == 0;
}

void network_relay(struct network *network)
{
    if (network->events < 0 || relay_some(network))
        return;
    fd_close(&network->events);
    helper_stop(&network->gateway, 0);
    say("the gateway has ended, so the sandbox has no network");
    event_emit(network->sink,
               &(struct audit_event){.kind = EVENT_LIFECYCLE,
                                     .target = "gateway",
                                     .rule = "baseline:network",
                                     .error = "it ended; the sandbox has no network"});
}

void network_catch_up(struct network *network)
{
    struct pollfd events = {.fd = network->events, .events = POLLIN};

    if (network->gateway.socket >= 0)
        ask(network, json_pack("{ss}", "op", "flush"), NULL, 0);
    for (int i = 0; i < CATCH_UP_READS && network->events >= 0 && poll(&events, 1, 0) > 0; i++)
        network_relay(network);
}

int network_stop(struct network *network)
{
    struct pollfd events = {.fd = network->events, .events = POLLIN};

    fd_close(&network->gateway.socket);
    fd_close(&network->netns_helper.socket);
    fd_close(&network->port_forward);
    close_stores(network);
    while (network->events >= 0 && TEMP_FAILURE_RETRY(poll(&events, 1, STOP_MILLISECONDS)) > 0 &&
           relay_some(network))
        continue;
    fd_close(&network->events);
    free(TAKE(network->unread));
    helper_stop(&network->gateway, 0);
    helper_stop(&network->netns_helper, STOP_MILLISECONDS);
    if (!helper_stop(&network->secrets, REVOKE_MILLISECONDS))
        return fail(EIO, "a secret's lease may not have been revoked");
    return 0;
}
