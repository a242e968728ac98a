#include "daemon/http/agent.h"

#include <sys/param.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "ipc/protocol.h"

#define CREDENTIAL_MAX 256
#define LINK_MILLISECONDS 30000

int link_ask(int link, json_t *request, struct message *answer)
{
    json_auto_t *own = request;
    int ends[2], result;

    TRY(message_pair(ends));
    SCOPED_FD ours = ends[0];
    SCOPED_FD theirs = ends[1];
    while ((result = message_send(link, json_incref(own), &theirs, 1)) == -EAGAIN &&
           poll(&(struct pollfd){link, POLLOUT, 0}, 1, LINK_MILLISECONDS) > 0)
        continue;
    fd_close(&theirs);
    if (result < 0 || message_await(ours, LINK_MILLISECONDS, answer) < 0)
        return fail_within(-ENOTCONN, "the agent");
    TRY(message_failure(answer->json));
    return answer->fd_count == 1 ? 0 : fail(EPROTO, "the agent gave no connection");
}

void agent_log_out(struct visit *visit)
{
    client_close(&visit->api);
    json_decref(TAKE(visit->credential));
    json_decref(TAKE(visit->sandbox));
}

static int read_credential(const struct visit *visit, enum proof wanted, json_t **out)
{
    const char *key = http_field(&visit->request, FIELD_KEY),
               *token = http_field(&visit->request, FIELD_ACCESS_TOKEN);

    token = token ?: http_field(&visit->request, FIELD_TRAFFIC_TOKEN);
    /* A server on a port may have keys of its own in that field, so a token goes first. */
    if (wanted != PROOF_KEY &&
        (token || (wanted == PROOF_PORT && !text_after(key ?: "", KEY_PREFIX))))
        *out = json_pack("{ss ss*}", "sandbox", visit->id, "token", token);
    else if (key)
        *out = json_pack("{ss}", "key", key);
    else
        return fail(EKEYREJECTED, "the request has no %s",
                    wanted == PROOF_KEY ? FIELD_KEY : FIELD_ACCESS_TOKEN);
    if (!*out || json_dumpb(*out, NULL, 0, 0) > CREDENTIAL_MAX)
        return fail(EKEYREJECTED, "the key or token is malformed");
    return 0;
}

int agent_log_in(struct visit *visit, enum proof wanted)
{
    json_auto_t *credential = NULL;
    SCOPED_MESSAGE answer = {0};

    TRY(read_credential(visit, wanted, &credential));
    if (json_equal(credential, visit->credential) &&
        poll(&(struct pollfd){visit->api.fd, POLLRDHUP, 0}, 1, 0) == 0)
        return 0;
    agent_log_out(visit);
    int result = link_ask(visit->config->manager, json_incref(credential), &answer);
    if (result == -ESRCH)
        return GONE();
    TRY(result);
    TRY(client_adopt(&visit->api, fd_take(&answer.fds[0])));
    visit->api.peer = "the agent";
    visit->credential = json_incref(credential);
    visit->may_publish = json_flag(answer.json, "public_ports");
    fd_close(&visit->probation);
    return 0;
}

int agent_call(struct visit *visit, const char *method, json_t *request, json_t **out)
{
    return client_request(&visit->api, method, request) ?: client_reply(&visit->api, out);
}

int agent_begin(struct visit *visit, const char *method, json_t *request, bool ends_input)
{
    json_auto_t *own = request;
    SCOPED_ARENA arena = {0};

    if (!own)
        return fail(EILSEQ, "names and arguments must be UTF-8");
    NEED(json_object_set_new(own, "sandbox", json_string(visit->id)) == 0);
    client_cancel(&visit->api);
    TRY(client_begin(&visit->api, method));
    const ProtobufCMessage *message = message_from_json(&arena, visit->api.method->input, own);
    NEED(message);
    TRY(client_send(&visit->api, message));
    if (ends_input)
        client_end_input(&visit->api);
    return 0;
}

int agent_ask(struct visit *visit, const char *method, json_t *request, json_t **out)
{
    return agent_begin(visit, method, request, true) ?: client_reply(&visit->api, out);
}

int agent_describe(struct visit *visit)
{
    json_auto_t *answer = NULL;

    json_decref(TAKE(visit->sandbox));
    TRY(agent_ask(visit, "List", json_object(), &answer));
    visit->sandbox = json_incref(json_array_get(json_object_get(answer, "sandboxes"), 0));
    return visit->sandbox ? 0 : fail(ENOENT, "no sandbox %s of yours is running", visit->id);
}

/* Moves bytes once the agent is ready for it, unless the client leaves first. */
static int exchange(struct visit *visit, int milliseconds)
{
    struct pollfd watched[] = {{visit->api.fd, client_events(&visit->api), 0},
                               {visit->client.fd, POLLRDHUP, 0}};

    if (poll(watched, COUNT(watched), milliseconds) < 0)
        return fail_errno("cannot wait for the agent");
    return watched[1].revents ? visit_abandon(visit) : client_exchange(&visit->api, false);
}

int agent_send(struct visit *visit, const ProtobufCMessage *message)
{
    struct client *api = &visit->api;

    TRY(client_send(api, message));
    while (!api->closed && (client_queued(api) > 0 || client_events(api) & POLLOUT))
        TRY(exchange(visit, -1));
    return 0;
}

int agent_receive(struct visit *visit, uint64_t deadline, void *out)
{
    int result;

    while ((result = client_receive(&visit->api, false, out)) == -EAGAIN) {
        uint64_t now = clock_milliseconds();

        TRY(visit_flush(visit));
        if (now >= deadline)
            break;
        TRY(exchange(visit, (int)MIN(deadline - now, INT32_MAX)));
    }
    return result;
}
