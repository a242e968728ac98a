/*
 * The way to sandboxes: a connection to the agent's API, as any client has. The manager gives one
 * for a key or a token, with the rights of that and no others.
 */
#pragma once

#include "daemon/http/visit.h"
#include "ipc/message.h"

#define FIELD_KEY "X-API-Key"
#define FIELD_ACCESS_TOKEN "X-Access-Token"
#define FIELD_TRAFFIC_TOKEN "E2B-Traffic-Access-Token"

enum proof {
    PROOF_KEY,
    PROOF_SANDBOX, /* or a token of the request's sandbox */
    PROOF_PORT,    /* or nothing, if its ports are public */
};

/* Makes `api` the connection for the credential that the request has. */
int agent_log_in(struct visit *visit, enum proof wanted);
void agent_log_out(struct visit *visit);

/* A call with one request, which it takes over, and one answer. `out` may be null. */
int agent_call(struct visit *visit, const char *method, json_t *request, json_t **out);

/* The same for the request's sandbox, whose id is added. The second only begins the call. */
int agent_ask(struct visit *visit, const char *method, json_t *request, json_t **out);
int agent_begin(struct visit *visit, const char *method, json_t *request, bool ends_input);

/* Sets `sandbox` to the present description of the request's sandbox. */
int agent_describe(struct visit *visit);

/* Waits until the message has gone or the call has ended, and fails if the client leaves. */
int agent_send(struct visit *visit, const ProtobufCMessage *message);

/*
 * As client_receive(), but it keeps the client's output going, and fails if the client leaves. It
 * is -EAGAIN at `deadline`, on the clock of base/clock.h.
 */
int agent_receive(struct visit *visit, uint64_t deadline, void *out);

/* Sends a request on a link that all connections share, and waits for the answer. */
int link_ask(int link, json_t *request, struct message *answer);
