#include "gateway/exchange.h"

#include "base/text.h"

static void exchange_free(struct exchange *exchange)
{
    struct arena arena = exchange->arena;

    if (exchange->inflater)
        inflateEnd(exchange->inflater);
    buffer_free(exchange->inflated);
    buffer_free(exchange->scrubber.held);
    buffer_free(exchange->request.body);
    buffer_free(exchange->response.body);
    buffer_free(exchange->reply.body);
    exchange->gateway->exchanges--;
    arena_free(&arena);
}

struct exchange *exchange_new(struct gateway *gateway, loop_event *front)
{
    struct arena arena = {0};
    struct exchange *exchange = arena_alloc(&arena, 1, sizeof(*exchange));

    if (!exchange)
        return NULL;
    struct flow *flows[] = {&exchange->request, &exchange->response, &exchange->reply};
    exchange->arena = arena;
    exchange->gateway = gateway;
    exchange->front = front;
    exchange->rule = "none";
    gateway->exchanges++;
    ARRAY_EACH (flow, flows) {
        **flow = (struct flow){
            .arena = &exchange->arena, .length = LENGTH_UNKNOWN, .body = evbuffer_new()};
        if (!(*flow)->body) {
            exchange_free(exchange);
            return NULL;
        }
    }
    return exchange;
}

void exchange_release_front(struct exchange *exchange)
{
    exchange->front = NULL;
    asker_leave(&exchange->asker);
    if (exchange->held_by_back)
        wake(exchange->back);
    else
        exchange_free(exchange);
}

void exchange_release_back(struct exchange *exchange, const char *cause)
{
    struct refusal refusal;

    exchange->back = NULL;
    exchange->held_by_back = false;
    if (!exchange->front) {
        exchange_free(exchange);
        return;
    }
    exchange->response.broken = !exchange->response.ended;
    if (!exchange->response.has_head && !exchange->refused) {
        refusal_fail(&refusal, 502, exchange->rule, "no valid reply from the server: %s", cause);
        if (gateway_is_spent(exchange->gateway))
            refusal_over_budget(&refusal, exchange->gateway);
        exchange_refuse(exchange, &refusal);
    }
    wake(exchange->front);
}

/* Written for a model to act on: what happened, under which rule, and what to ask for. */
static int write_refusal(struct exchange *exchange, const struct refusal *refusal)
{
    struct flow *reply = &exchange->reply;
    json_t *json = json_pack("{ss so so* so so*}", "error", refusal->denied ? "denied" : "failed",
                             "message", json_text(refusal->error), "request",
                             json_text(exchange->shown), "rule", json_text(refusal->rule), "remedy",
                             *refusal->remedy ? json_text(refusal->remedy) : NULL);
    SCOPED_FREE char *text = json_dumps(json, 0);

    json_decref(json);
    NEED(text);
    *reply = (struct flow){.arena = reply->arena,
                           .body = reply->body,
                           .status = refusal->status,
                           .reason = refusal->denied ? "Refused by bailey" : "Failed in bailey",
                           .length = (int64_t)strlen(text) + 1,
                           .bodiless = exchange->request.method &&
                                       text_is(exchange->request.method, "HEAD")};
    buffer_clear(reply->body);
    NEED(reply->bodiless || evbuffer_add_printf(reply->body, "%s\n", text) > 0);
    TRY(flow_set(reply, "Content-Type", "application/json"));
    reply->has_head = reply->ended = true;
    return 0;
}

void exchange_refuse(struct exchange *exchange, const struct refusal *refusal)
{
    if (exchange->refused)
        return;
    report_refusal(exchange->gateway, EVENT_HTTP, refusal->denied ? "request" : "reply",
                   exchange->shown ? exchange->shown : "?", refusal);
    asker_cancel(&exchange->asker);
    exchange->routed = exchange->refused = true;
    if (exchange->reply.has_head || write_refusal(exchange, refusal) < 0)
        exchange->reply.broken = !exchange->reply.ended;
    wake(exchange->front);
    wake(exchange->back);
}

void exchange_reject(struct exchange *exchange, int error)
{
    struct ruling ruling = {.rule = error == -E2BIG ? "gateway-limit" : "malformed-request",
                            .remedy = "change the request"};
    struct refusal refusal;

    refusal_deny(&refusal, ruling, NULL, "%s", error_message());
    if (error != -EPERM)
        refusal.status = error == -E2BIG ? 431 : 400;
    exchange_refuse(exchange, &refusal);
}

bool exchange_may_retry(const struct exchange *exchange)
{
    const struct flow *request = &exchange->request;

    if (!exchange->front || exchange->refused || exchange->retried)
        return false;
    if (exchange->unsent)
        return true;
    return request->bodiless && !exchange->response.head_size && !exchange->response.has_head &&
           (exchange->unprocessed || text_has_word("GET,HEAD,OPTIONS", ',', request->method));
}
