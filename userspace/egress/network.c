#include "egress/network.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/aside.h"
#include "base/event_bytes.h"
#include "base/fd.h"
#include "base/text.h"
#include "egress/netns_helper.h"
#include "ipc/message.h"
#include "netrules/egress_message.h"
#include "netrules/secret_source.h"
#include "plan/resolve/network_variables.h"

#define GATEWAY_PROGRAM "bailey-gateway"
#define RELAY_BUFFER_SIZE ((size_t)8 * EVENT_BYTES_MAX)
#define STORE_BYTES_MAX (32 << 20)
/* A gateway that hangs must not keep the supervisor from its deadline. */
#define GATEWAY_PATIENCE_MILLISECONDS 60000
#define CATCH_UP_READS 16
#define STOP_MILLISECONDS 5000
#define REVOKE_MILLISECONDS 60000

void network_init(struct network *network, const char *sandbox, const struct event_sink *sink)
{
    *network = (struct network){.sandbox = sandbox,
                                .sink = sink,
                                .gateway = HELPER_NONE,
                                .secrets = HELPER_NONE,
                                .stores = {{-1, -1}, {-1, -1}, {-1, -1}},
                                .events = -1};
}

static int give_up(struct network *network, int result)
{
    /* A late answer would be taken for that of the next request. */
    helper_stop(&network->gateway, 0);
    return fail_within(result, "the gateway");
}

static int await_within(struct network *network, int milliseconds)
{
    SCOPED_MESSAGE answer = {0};

    if (!network->answer_due)
        return 0;
    network->answer_due = false;
    int result = message_await_answer(network->gateway.socket, milliseconds, &answer);
    if (json_count(answer.json, "bytes_out") > network->bytes_out)
        network->bytes_out = json_count(answer.json, "bytes_out");
    return result == 0 || result == -EREMOTEIO ? result : give_up(network, result);
}

static int network_await(struct network *network)
{
    return await_within(network, GATEWAY_PATIENCE_MILLISECONDS);
}

/* Sends a request, and leaves its answer to network_await(). */
static int tell(struct network *network, json_t *request, const int *fds, size_t fd_count)
{
    json_auto_t *owned = request;

    TRY(network_await(network));
    int result = message_send(network->gateway.socket, TAKE(owned), fds, fd_count);
    network->answer_due = result == 0;
    return result < 0 ? give_up(network, result) : 0;
}

static int ask(struct network *network, json_t *request, const int *fds, size_t fd_count)
{
    TRY(tell(network, request, fds, fd_count));
    return network_await(network);
}

static json_t *describe_secrets(const struct gateway_settings *settings)
{
    json_auto_t *list = json_array();

    for (size_t i = 0; i < settings->secret_count; i++) {
        const struct secret_rule *secret = &settings->secrets[i];

        if (json_array_append_new(list,
                                  json_pack("{ss ss ss* ss*}", "name", secret->name, "placeholder",
                                            settings->files.placeholders.at[i], "header",
                                            secret->header, "query", secret->query)) < 0)
            return NULL;
    }
    return json_incref(list);
}

static json_t *describe_start(const struct network *network)
{
    const struct gateway_settings *settings = &network->settings;
    const struct setting *upload = &settings->upload;
    json_t *upload_rule = upload->text ? json_text(upload->origin.label) : json_null();

    return json_pack("{ss ss* so* sb ss* ss* so so sI sI}", "op", "start", "authority",
                     settings->opens_tls ? network->sandbox : NULL, "store",
                     json_text(settings->files.host_store), "own_store",
                     network_own_store() != NULL, "proxy", settings->files.proxy, "no_proxy",
                     settings->files.no_proxy, "secrets", describe_secrets(settings), "upload_rule",
                     upload_rule, "upload",
                     (json_int_t)(upload->value < INT64_MAX ? upload->value : INT64_MAX), "ask_ms",
                     (json_int_t)settings->ask_time);
}

static int open_store(const struct gateway_settings *settings)
{
    const char *path = settings->files.host_store;
    ACCESS_FILES_AS(settings->caller->uid, settings->caller->gid);
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);

    return fd < 0 ? fail_errno("cannot read the CA store %s", path) : fd;
}

static int start_helper(const struct network *network, const char *name, enum helper_role role,
                        struct helper *out)
{
    bool confined = role == HELPER_CONFINED;
    struct helper_setup setup = {.name = name,
                                 .place = confined ? network->settings.cgroup : NULL,
                                 .fork_into = cgroup_fork};
    SCOPED_FD program = helper_open(name, confined && network->deferred ? &network->program : NULL);

    TRY(program);
    pid_t pid = helper_run(program, role, network->settings.caller, setup, out);
    TRY(pid);
    move_aside(pid);
    if (setup.place)
        oom_kill_first(pid);
    return 0;
}

static int start_secret_helper(struct network *network)
{
    if (network->secrets.socket >= 0 || network->settings.secret_count == 0)
        return 0;
    return start_helper(network, "bailey-secrets", HELPER_OWNER, &network->secrets);
}

/* Making a CA takes as long as making the root, so the root's stores are filled last. */
static int start_with_trust(struct network *network, int events)
{
    const struct late_file *stores = network->stores;
    SCOPED_FD store = open_store(&network->settings);
    int ends[2];

    TRY(store);
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno("cannot make a pipe");
    SCOPED_FD writing = ends[1];
    ARRAY_EACH (late, network->stores)
        late->written = ends[0];
    ARRAY_EACH (late, network->stores)
        if ((late->content = memfd_create("bailey-store", MFD_CLOEXEC)) < 0)
            return fail_errno("cannot make a memory file");
    const int fds[] = {events,
                       store,
                       stores[STORE_PEM].content,
                       stores[STORE_JAVA].content,
                       stores[STORE_CHROMIUM].content,
                       writing};

    /* The gateway closes what came with a request when it has answered. */
    return tell(network, describe_start(network), fds, COUNT(fds));
}

static void close_stores(struct network *network)
{
    fd_close(&network->stores[0].written);
    ARRAY_EACH (late, network->stores) {
        fd_close(&late->content);
        late->written = -1;
    }
}

int network_read_store(struct network *network, enum store store, struct arena *arena,
                       struct blob *out)
{
    TRY(network_await(network));
    if (lseek(network->stores[store].content, 0, SEEK_SET) < 0)
        return fail_errno("cannot read the sandbox's CA store");
    return fd_read_all(arena, network->stores[store].content, STORE_BYTES_MAX, out);
}

/* A failure is met again, and told, by network_start(). */
void network_preload(struct network *network, const struct caller *caller)
{
    network->settings.caller = caller;
    start_helper(network, GATEWAY_PROGRAM, HELPER_CONFINED, &network->gateway);
}

int network_start(struct network *network, const struct gateway_settings *settings)
{
    int ends[2];

    network->settings = *settings;
    network->started = true;
    NEED(network->unread = malloc(RELAY_BUFFER_SIZE));
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return fail_errno("cannot make a pipe");
    network->events = ends[0];
    SCOPED_FD events = ends[1];
    if (network->gateway.socket < 0)
        TRY(start_helper(network, GATEWAY_PROGRAM, HELPER_CONFINED, &network->gateway));
    if (settings->cluster)
        TRY(ask(network,
                json_pack("{ss ss sb}", "op", "pod", "cluster", settings->cluster, "relays",
                          settings->relays),
                settings->pod_files, COUNT(settings->pod_files)));
    if (settings->files.host_store)
        return start_with_trust(network, events);
    return tell(network, describe_start(network), &events, 1);
}

void network_defer(struct network *network)
{
    network->deferred = true;
    helper_note(GATEWAY_PROGRAM, &network->program);
}

int network_attach(struct network *network, int namespace)
{
    SCOPED_MESSAGE sockets = {0};

    close_stores(network);
    TRY(netns_helper_run(namespace, &sockets));
    if (network->claim_follows)
        TRY(start_secret_helper(network));
    for (size_t first = 0; first < sockets.fd_count; first += TPROXY_SOCKETS)
        TRY(network_listen(network, sockets.fds + first));
    return 0;
}

int network_join(struct network *network, const struct publication *port, int outer, int inner)
{
    json_t *request = json_pack(
        "{ss so so ss*}", "op", "join", "target", json_sprintf("localhost:%u", port->port), "rule",
        json_text(port->label), "error", inner < 0 ? strerror(-inner) : NULL);

    return tell(network, request, (int[]){outer, inner}, inner < 0 ? 0 : 2);
}

int network_listen(struct network *network, const int sockets[TPROXY_SOCKETS])
{
    return ask(network, json_pack("{ss}", "op", "listen"), sockets, TPROXY_SOCKETS);
}

static int send_sources(struct network *network, int to_gateway)
{
    const struct secret_rule *secrets = network->settings.secrets;
    const struct network_files *files = &network->settings.files;
    json_auto_t *sources = json_array();

    for (size_t i = 0; i < network->settings.secret_count; i++) {
        const char *lent = text_after(secrets[i].from, LENT_PREFIX);

        NEED(json_array_append_new(
                 sources, json_pack("{ss ss ss ss*}", "name", secrets[i].name, "from",
                                    secrets[i].from, "placeholder", files->placeholders.at[i],
                                    "value", lent ? json_member(network->lent, lent) : NULL)) == 0);
    }
    TRY(start_secret_helper(network));
    int result = message_send(network->secrets.socket,
                              json_pack("{sO ss* ss* ss*}", "secrets", sources, "home", files->home,
                                        "proxy", files->proxy, "no_proxy", files->no_proxy),
                              &to_gateway, 1);
    return result < 0 ? fail_within(result, "the secret helper") : 0;
}

int network_bind_secrets(struct network *network)
{
    int ends[2];

    if (network->settings.secret_count == 0)
        return 0;
    TRY(message_pair(ends));
    SCOPED_FD from_helper = ends[0];
    int result = send_sources(network, ends[1]);
    fd_close(&ends[1]);
    TRY(result);
    TRY(tell(network, json_pack("{ss}", "op", "secrets"), &from_helper, 1));
    /* Each source has its own time limit. */
    return await_within(network, -1);
}

int network_set_rules(struct network *network, const struct egress *egress, bool audits)
{
    SCOPED_FD table = -1;
    json_t *packed;

    if (network->gateway.socket < 0)
        return fail(ENETDOWN, "the gateway has ended, so this sandbox has no network");
    TRY(egress_pack(egress, &packed, &table));
    return ask(network, json_pack("{ss so sb}", "op", "rules", "egress", packed, "audits", audits),
               &table, 1);
}

int network_answer(struct network *network, uint64_t question, bool allows)
{
    return ask(
        network,
        json_pack("{ss sI sb}", "op", "answer", "question", (json_int_t)question, "allows", allows),
        NULL, 0);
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

    close_stores(network);
    while (network->events >= 0 && TEMP_FAILURE_RETRY(poll(&events, 1, STOP_MILLISECONDS)) > 0 &&
           relay_some(network))
        continue;
    fd_close(&network->events);
    free(TAKE(network->unread));
    helper_stop(&network->gateway, 0);

    if (!helper_stop(&network->secrets, REVOKE_MILLISECONDS))
        return fail(EIO, "a secret's lease may not have been revoked");
    return 0;
}
