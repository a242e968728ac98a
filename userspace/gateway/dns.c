#include "gateway/dns.h"

#include "gateway/lookup.h"
#include "synthetic.h"

#define QUERY_MAX 4096

bool dns_is_ours(const struct gateway *gateway, const struct bly_destination *dialled)
{
    uint32_t place = bly_synthetic_place(&dialled->address);

    return dialled->port == DNS_PORT &&
           (place == BLY_SYNTHETIC_GATEWAY || (gateway->cluster && place >= BLY_SYNTHETIC_COUNT));
}

struct dns_stream {
    struct wire *client;
    struct lookup lookup;
    bool asked; /* `lookup` has begun, and is not answered */
};

/* Over TCP each message follows its length. False if no whole query has come. */
static bool take_query(struct dns_stream *stream)
{
    struct wire *client = stream->client;
    uint8_t length[2];

    if (evbuffer_copyout(client->in, length, 2) != 2)
        return false;
    size_t size = length[0] << 8 | length[1];
    client->failed |= size > QUERY_MAX;
    const char *query = (const char *)evbuffer_pullup(client->in, (ssize_t)size + 2);
    if (!query || client->failed)
        return false;
    lookup_begin(&stream->lookup, client->gateway, (struct blob){query + 2, size}, client->wakeup);
    evbuffer_drain(client->in, size + 2);
    return true;
}

/* False if no query can be answered yet. */
static bool answer_next(struct dns_stream *stream)
{
    struct wire *client = stream->client;
    uint8_t reply[2 + UINT16_MAX];

    stream->asked = stream->asked || take_query(stream);
    if (!stream->asked || !lookup_advance(&stream->lookup))
        return false;
    size_t written = lookup_answer(&stream->lookup, reply + 2, UINT16_MAX);
    lookup_end(&stream->lookup);
    stream->asked = false;
    reply[0] = written >> 8;
    reply[1] = written;
    client->failed |= written == 0 || evbuffer_add(client->out, reply, written + 2) < 0;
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
    lookup_end(&stream->lookup);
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
