/*
 * A whole connection to the forwarder, in HTTP/1.1 or HTTP/2: the client's bytes, then after a
 * mark those of the server. One host is allowed, and has a secret. Nothing is really dialled. When
 * both have gone, nothing may be left.
 */
#include "gateway/client.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fuzz.h"
#include "gateway/dial.h"
#include "gateway/names.h"
#include "gateway/secret.h"
#include "policy/compile/compile.h"
#include "policy/parse.h"

#define MARK "<<>>"
#define POLICY "secrets: {KEY: {from: 'env:KEY', to: a.test}}"
#define DIALS_MAX 256

static struct gateway own;

static struct mock_dial {
    struct route route;
    dial_done *done;
    void *owner;
    int server;
} dials[DIALS_MAX];
static size_t dial_count, answered;

struct dial *dial_start(struct gateway *gateway, const struct route *route,
                        enum dial_security security, dial_done *done, void *owner)
{
    (void)gateway, (void)security;
    if (dial_count == DIALS_MAX)
        return NULL;
    dials[dial_count] = (struct mock_dial){*route, done, owner, -1};
    return (struct dial *)&dials[dial_count++];
}

void dial_cancel(struct dial *dial)
{
    ((struct mock_dial *)dial)->done = NULL;
}

static struct wire *connect_pair(const struct route *route, int *peer)
{
    int ends[2];

    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    *peer = ends[1];
    return wire_new(&own, ends[0], route);
}

static void settle(void)
{
    for (int turn = 0; turn < 3 || answered < dial_count; turn++) {
        while (answered < dial_count) {
            struct mock_dial *dial = &dials[answered++];

            if (dial->done)
                dial->done(dial->owner, connect_pair(&dial->route, &dial->server), NULL);
            turn = 0;
        }
        event_base_loop(own.loop, EVLOOP_NONBLOCK);
    }
}

static void send_in_halves(int fd, const uint8_t *data, size_t size)
{
    send(fd, data, size / 2, 0);
    settle();
    send(fd, data + size / 2, size - size / 2, 0);
    settle();
}

static void set_up(void)
{
    static struct secret secret = {.name = "KEY", .placeholder = "bailey_0"};
    static struct policy policy = {.arena = &own.arena};
    static struct bly_table table;

    signal(SIGPIPE, SIG_IGN);
    own.loop = event_base_new();
    own.secrets = &secret;
    own.secret_count = 1;
    REQUIRE(report_open(&own, open("/dev/null", O_WRONLY | O_CLOEXEC)) == 0);
    REQUIRE(names_open(&own) == 0);
    REQUIRE(secret_set_value(&own.arena, &secret, "the-real-value") == 0);
    REQUIRE(policy_parse(&policy, "fuzz", (struct blob){POLICY, strlen(POLICY)}, LAYER_FILE,
                         &(strings){0}) == 0);
    REQUIRE(compile_names(&own.arena, &policy, &own.egress) == 0);
    REQUIRE(compile(&own.arena, &(path_rules){0}, &policy, &table) == 0);
    REQUIRE(compile_labels(&own.arena, &policy, &table, &own.egress) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *mark = memmem(data, size, MARK, strlen(MARK)), *end = data + size;
    int client;

    if (!own.loop) {
        own.names_file = -1;
        set_up();
    }
    dial_count = answered = 0;
    struct wire *wire = connect_pair(NULL, &client);
    wire->counted = true;
    own.clients++;
    client_serve(wire, &(struct route){0});
    send_in_halves(client, data, (mark ?: end) - data);
    if (mark && dial_count)
        send_in_halves(dials[0].server, mark + strlen(MARK), end - mark - strlen(MARK));
    close(client);
    settle();
    for (size_t i = 0; i < dial_count; i++) {
        close(dials[i].server);
        settle();
    }
    REQUIRE(own.clients == 0 && own.exchanges == 0 && LIST_EMPTY(&own.upstreams));
    return 0;
}
