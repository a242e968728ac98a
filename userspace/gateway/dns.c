#include "gateway/dns.h"

#include "base/text.h"
#include "gateway/audit.h"
#include "gateway/names.h"
#include "gateway/report.h"
#include "synthetic.h"

static enum dns_code refuse(struct gateway *gateway, const char *name,
                            const struct refusal *refusal)
{
    report_refusal(gateway, EVENT_DNS, "resolve", name, refusal);
    return refusal->status == 403 ? DNS_NO_SUCH_NAME : DNS_SERVER_FAILURE;
}

static enum dns_code look_up(struct gateway *gateway, const struct dns_question *question,
                             uint32_t *place)
{
    struct ruling ruling = {.rule = "malformed-name", .remedy = "none: it is not a host name"};
    struct refusal refusal;

    if (question->is_host && text_is(question->name, HOST_FORWARDER_NAME)) {
        report_allowed(gateway, EVENT_DNS, "resolve", question->name, "baseline:forwarder");
        *place = BLY_SYNTHETIC_FORWARDER;
        return DNS_OK;
    }
    if (question->is_host)
        ruling = audit_ruling(
            gateway, egress_decide_lookup(&gateway->egress, question->name),
            (struct subject){question->name, NULL, EVENT_DNS, "resolve", question->name});
    if (!ruling.allowed) {
        refusal_deny(&refusal, ruling, question->name, "the policy does not allow this name");
        return refuse(gateway, question->name, &refusal);
    }
    const struct name *name = names_get(gateway, question->name);
    if (!name) {
        refusal_over_limit(&refusal, "names", GATEWAY_NAMES_MAX);
        return refuse(gateway, question->name, &refusal);
    }
    report_allowed(gateway, EVENT_DNS, "resolve", question->name, ruling.rule);
    *place = name->place;
    return DNS_OK;
}

size_t dns_answer(struct gateway *gateway, const uint8_t *query, size_t size,
                  uint8_t reply[DNS_REPLY_MAX])
{
    struct dns_question question;
    uint32_t place = 0;

    if (!dns_question_read(query, size, &question))
        return dns_reply_write(query, size, NULL, DNS_FORMAT_ERROR, NULL, reply);
    enum dns_code code = look_up(gateway, &question, &place);
    union bly_address address = bly_synthetic(place, question.type == DNS_TYPE_A);
    bool answers = place && (question.type == DNS_TYPE_A || question.type == DNS_TYPE_AAAA);

    return dns_reply_write(query, size, &question, code, answers ? &address : NULL, reply);
}

/* Over TCP each message follows its length. False if no whole query is waiting. */
static bool answer_next(struct wire *client)
{
    uint8_t length[2], reply[2 + DNS_REPLY_MAX];

    if (evbuffer_copyout(client->in, length, 2) != 2)
        return false;
    size_t size = length[0] << 8 | length[1];
    client->failed |= size > 4096;
    const uint8_t *query = evbuffer_pullup(client->in, (ssize_t)size + 2);
    if (!query || client->failed)
        return false;
    size_t written = dns_answer(client->gateway, query + 2, size, reply + 2);
    reply[0] = written >> 8;
    reply[1] = written;
    client->failed |= written == 0 || evbuffer_add(client->out, reply, written + 2) < 0;
    evbuffer_drain(client->in, size + 2);
    return true;
}

static void pump(void *owner)
{
    struct wire *client = owner;

    wire_fill(client);
    while (!buffer_is_full(client->out) && answer_next(client))
        continue;
    bool answered_all = !buffer_is_full(client->out);
    wire_flush(client);
    if (client->failed || (client->ended && answered_all && buffer_is_empty(client->out)))
        wire_free(client);
}

void dns_serve(struct wire *client)
{
    wire_hand_to(client, pump, client, GATEWAY_WAITING_SECONDS);
}
