/*
 * A whole connection to bailey-http: the client's bytes, then after a mark what the sandbox says,
 * as a server on a port or as the interpreter. The agent is a stand-in that grants every call.
 */
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "daemon/http/agent.h"
#include "daemon/http/serve.h"
#include "fuzz.h"
#include "ipc/protocol.h"

#define MARK "<<>>"
#define INPUT_MAX 16384
#define KEY KEY_PREFIX "0123456789abcdef0123456789abcdef01234567"
#define SANDBOX                                                                                    \
    "\"sandbox\": \"0123456789ab\", \"policy\": \"medium\", \"state\": \"running\", "              \
    "\"started\": \"2020-01-01T00:00:00.0Z\", \"expires\": \"2020-01-01T00:05:00.0Z\""
#define PROCESS                                                                                    \
    "\"process\": \"1\", \"pid\": 2, \"argv\": [\"sh\"], \"detached\": true, \"takes_input\": "    \
    "true"
/* Each reply has those of these members that its message has. */
#define REPLY                                                                                      \
    "{" SANDBOX ", " PROCESS ", \"sandboxes\": [{" SANDBOX "}], \"processes\": [{" PROCESS "}], "  \
    "\"snapshots\": [{\"name\": \"saved\"}], \"access\": \"a\", \"traffic\": \"t\", "              \
    "\"path\": \"a\", \"kind\": \"folder\", \"change\": \"created\"}"

static struct blob said;
static json_t *reply;
static int links[2] = {-1, -1}, client_end, other_end = -1;
static unsigned replies;

/* A login and a replica's dial both get a socket, on which the other side has had its say. */
static void answer_link(void)
{
    SCOPED_MESSAGE request = {0};
    int ends[2];

    if (message_receive(links[1], INPUT_MAX, &request) < 0)
        return;
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    SCOPED_FD given = ends[0];
    fd_close(&other_end);
    other_end = ends[1];
    send(other_end, said.data, said.size, 0);
    shutdown(other_end, SHUT_WR);
    REQUIRE(message_answer(request.fds[0], 0, NULL, &given, 1) == 0);
}

/* Nothing waits. Here the others take their turn, and a client with no more to say hangs up. */
int poll(struct pollfd *fds, nfds_t nfds, int timeout)
{
    const struct timespec at_once = {0};
    char taken[INPUT_MAX];

    answer_link();
    while (recv(client_end, taken, sizeof(taken), 0) > 0)
        continue;
    int ready = ppoll(fds, nfds, &at_once, NULL);
    if (ready || !timeout)
        return ready;
    shutdown(client_end, SHUT_WR);
    return ppoll(fds, nfds, &at_once, NULL) ?: -1;
}

int client_adopt(struct client *client, int fd)
{
    *client = (struct client){.fd = fd, .service = DESCRIPTOR(agent)};
    return 0;
}

void client_close(struct client *client)
{
    fd_close(&client->fd);
    arena_free(&client->arena);
}

int client_begin(struct client *client, const char *method)
{
    REQUIRE(client->method =
                protobuf_c_service_descriptor_get_method_by_name(client->service, method));
    replies = 0;
    return 0;
}

/* The one thing that a sandbox's port must never be sent. */
int client_send(struct client *client, const ProtobufCMessage *message)
{
    (void)client;
    if (message->descriptor == DESCRIPTOR(port_data)) {
        ProtobufCBinaryData data = ((const Bailey__V1__PortData *)message)->data;
        const uint8_t *end = data.len ? memmem(data.data, data.len, "\r\n\r\n", 4) : NULL;

        REQUIRE(replies != 1 || !end ||
                !memmem(data.data, end - data.data, ": " KEY, strlen(": " KEY)));
    }
    return 0;
}

int client_receive(struct client *client, bool wait, ProtobufCMessage **out)
{
    const ProtobufCMessageDescriptor *type = client->method->output;
    ProtobufCBinaryData data = {said.size, (uint8_t *)said.data};

    (void)wait;
    if (++replies > 2)
        return 0;
    REQUIRE(*out = message_from_json(&client->arena, type, reply));
    if (type == DESCRIPTOR(port_data))
        ((Bailey__V1__PortData *)*out)->data = data;
    if (type == DESCRIPTOR(exec_output))
        ((Bailey__V1__ExecOutput *)*out)->stdout = data;
    return 1;
}

int client_request(struct client *client, const char *method, json_t *request)
{
    json_auto_t *own = request;

    return own ? client_begin(client, method) : fail(EILSEQ, "not UTF-8");
}

int client_reply(struct client *client, json_t **out)
{
    (void)client;
    if (out)
        *out = json_deep_copy(reply);
    return 0;
}

void client_end_input(struct client *client)
{
    client->input_ended = true;
}

void client_cancel(struct client *client)
{
    client->input_ended = true;
}

size_t client_queued(const struct client *client)
{
    return client->out.end;
}

short client_events(const struct client *client)
{
    return client->closed ? 0 : POLLIN;
}

int client_exchange(struct client *client, bool wait)
{
    (void)client, (void)wait;
    return 0;
}

int client_push(struct client *client, const ProtobufCMessage *message)
{
    return client_send(client, message) ?: client->closed ? client_reply(client, NULL) : 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *mark = memmem(data, size, MARK, strlen(MARK)), *end = data + size;
    const char *replicas[] = {"a:1", "b:1"};
    int ends[2];

    if (size > INPUT_MAX)
        return 0;
    if (!reply)
        REQUIRE((reply = json_loads(REPLY, 0, NULL)) && message_pair(links) == 0);
    said = mark ? (struct blob){(const char *)mark + strlen(MARK), end - mark - strlen(MARK)}
                : blob_of("");
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    client_end = ends[1];
    send(client_end, data, (mark ?: end) - data, 0);
    serve_connection(&(struct http_config){.patience = 1000,
                                           .lifetime = 3600000,
                                           .cpus = 1,
                                           .manager = links[0],
                                           .dialer = links[0],
                                           .replicas = {.at = replicas, .count = COUNT(replicas)}},
                     ends[0], -1);
    close(client_end);
    return 0;
}
