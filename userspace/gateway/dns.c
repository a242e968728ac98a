#include "gateway/dns.h"

#include "base/text.h"
#include "gateway/audit.h"
#include "gateway/cluster.h"
#include "gateway/report.h"
#include "gateway/resolver.h"
#include "synthetic.h"

static enum dns_code refuse(struct gateway *gateway, const char *name,
                            const struct refusal *refusal)
{
    report_refusal(gateway, EVENT_DNS, "resolve", name, refusal);
    return refusal->status == 403 ? DNS_NO_SUCH_NAME : DNS_SERVER_FAILURE;
}

bool dns_is_ours(const struct gateway *gateway, const struct bly_destination *dialled)
{
    uint32_t place = bly_synthetic_place(&dialled->address);

    return dialled->port == DNS_PORT &&
           (place == BLY_SYNTHETIC_GATEWAY || (gateway->cluster && place >= BLY_SYNTHETIC_COUNT));
}

/* Behind a proxy, only the cluster's names need be known here. */
static struct name *name_to_check(struct gateway *gateway, const struct dns_question *question)
{
    const char *text = question->name;

    if (!gateway->cluster || !question->is_host || text_is(text, HOST_FORWARDER_NAME) ||
        (gateway->proxy && !cluster_has(gateway, text)))
        return NULL;
    struct ruling ruling = audit_ruling(gateway, egress_decide_lookup(&gateway->egress, text),
                                        (struct subject){.name = text});
    return ruling.allowed ? names_get(gateway, text) : NULL;
}

struct name *dns_awaits(struct gateway *gateway, const uint8_t *query, size_t size)
{
    struct dns_question question;

    if (!gateway->cluster || !dns_question_read(query, size, &question))
        return NULL;
    return name_to_check(gateway, &question);
}

/* A lookup of a name that does not exist is not reported. */
static enum dns_code check_existence(struct gateway *gateway, const struct dns_question *question)
{
    const struct name *name = name_to_check(gateway, question);

    if (!name)
        return question->is_host && cluster_is_searching(gateway, question->name) &&
                       !egress_decide_lookup(&gateway->egress, question->name).allowed
                   ? DNS_NO_SUCH_NAME
                   : DNS_OK;
    if (name->answer && name->answer->count > 0)
        return DNS_OK;
    return name->answer && name->answer->missing ? DNS_NO_SUCH_NAME : DNS_SERVER_FAILURE;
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
    enum dns_code code = check_existence(gateway, &question) ?: look_up(gateway, &question, &place);
    union bly_address address = bly_synthetic(place, question.type == DNS_TYPE_A);
    bool answers = place && (question.type == DNS_TYPE_A || question.type == DNS_TYPE_AAAA);

    return dns_reply_write(query, size, &question, code, answers ? &address : NULL, reply);
}

struct dns_stream {
    struct wire *client;
    struct waiter waiter;
    bool asked; /* for the name in the next query */
};

/* Over TCP each message follows its length. False if no whole query can be answered yet. */
static bool answer_next(struct dns_stream *stream)
{
    struct wire *client = stream->client;
    uint8_t length[2], reply[2 + DNS_REPLY_MAX];

    if (evbuffer_copyout(client->in, length, 2) != 2)
        return false;
    size_t size = length[0] << 8 | length[1];
    client->failed |= size > 4096;
    const uint8_t *query = evbuffer_pullup(client->in, (ssize_t)size + 2);
    if (!query || client->failed)
        return false;
    struct name *name = stream->asked ? NULL : dns_awaits(client->gateway, query + 2, size);
    if (name)
        stream->asked = resolver_ask(client->gateway, name, &stream->waiter, client->wakeup) == 0;
    if (stream->waiter.wakeup)
        return false;
    stream->asked = false;
    size_t written = dns_answer(client->gateway, query + 2, size, reply + 2);
    reply[0] = written >> 8;
    reply[1] = written;
    client->failed |= written == 0 || evbuffer_add(client->out, reply, written + 2) < 0;
    evbuffer_drain(client->in, size + 2);
    return true;
}

static void pump(void *owner)
{
    struct dns_stream *stream = owner;
    struct wire *client = stream->client;

    wire_fill(client);
    while (!buffer_is_full(client->out) && answer_next(stream))
        continue;
    bool answered_all = !buffer_is_full(client->out) && !stream->asked;
    wire_flush(client);
    if (!client->failed && !(client->ended && answered_all && buffer_is_empty(client->out)))
        return;
    resolver_cancel(&stream->waiter);
    wire_free(client);
    free(stream);
}

void dns_serve(struct wire *client)
{
    struct dns_stream *stream = malloc(sizeof(*stream));

    if (!stream) {
        wire_reset(client);
        return;
    }
    *stream = (struct dns_stream){.client = client};
    wire_hand_to(client, pump, stream, GATEWAY_WAITING_SECONDS);
}
