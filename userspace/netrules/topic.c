#include "netrules/topic.h"

#include "base/text.h"
#include "netrules/address.h"
#include "synthetic.h"

#define HTTP3_PORT 443

/*
 * A name is asked about before it is resolved, so the metadata services are known here by theirs.
 * Any other name that leads to one is refused when its address is judged.
 */
static bool is_never_asked_about(const char *name)
{
    static const char metadata[] = "metadata metadata.google.internal metadata.goog instance-data "
                                   "instance-data.ec2.internal metadata.tencentyun.com";

    /* Many programs look up the name of each address that they use, and can do without it. */
    return text_has_word(metadata, ' ', name) || text_is(name, HOST_LOOPBACK_NAME) ||
           text_ends_with(name, ".arpa");
}

static struct egress_request request_of(const struct topic *topic)
{
    return (struct egress_request){.name = topic->name,
                                   .port = topic->to.port,
                                   .tls = topic->tls,
                                   .method = topic->method,
                                   .path = topic->path};
}

static struct ruling decide(const struct egress *egress, const struct topic *topic)
{
    struct egress_request request = request_of(topic);

    if (!topic->name)
        return egress_decide_address(egress, &topic->to);
    if (topic->kind == TOPIC_LOOKUP)
        return egress_decide_lookup(egress, topic->name);
    if (topic->kind == TOPIC_REQUEST)
        return egress_decide_request(egress, &request);
    return egress_decide_connect(egress, topic->name, topic->to.port, topic->to.protocol);
}

bool topic_is_undecided(const struct egress *egress, const struct topic *topic)
{
    const struct bly_destination *to = &topic->to;

    /* A client of HTTP/3 falls back to TCP, which would be a second question about one page. */
    if (!ruling_is_default(decide(egress, topic)) ||
        (to->protocol == BLY_UDP && to->port == HTTP3_PORT))
        return false;
    if (!topic->name)
        return !bly_is_loopback(&to->address) && !bly_is_link_local(&to->address) &&
               bly_synthetic_place(&to->address) >= BLY_SYNTHETIC_COUNT;
    /* A secret goes with each request that is allowed at its port, so approval would spread it. */
    return !is_never_asked_about(topic->name) &&
           !egress_has_secret_for(egress, topic->name, to->port, to->protocol);
}

bool topic_is_allowed(const struct egress *egress, const struct topic *topic)
{
    return decide(egress, topic).allowed;
}

const char *topic_operation(const struct topic *topic)
{
    static const char *const operations[] = {
        [TOPIC_LOOKUP] = "resolve", [TOPIC_CONNECTION] = "connect", [TOPIC_REQUEST] = "request"};

    return operations[topic->kind];
}

int topic_write_rule(const struct egress *egress, const struct topic *topic, char rule[REMEDY_SIZE])
{
    struct egress_request request = request_of(topic);

    if (topic->kind == TOPIC_REQUEST)
        remedy_rule_for_request(egress, &request, rule);
    else if (topic->kind == TOPIC_LOOKUP)
        snprintf(rule, REMEDY_SIZE, "%s", topic->name);
    else if (topic->name)
        snprintf(rule, REMEDY_SIZE, "%s%s:%u", topic->to.protocol == BLY_UDP ? "udp://" : "",
                 topic->name, topic->to.port);
    else
        destination_format(&topic->to, rule);
    return topic_check_rule(rule);
}

int topic_check_rule(const char *rule)
{
    for (const char *at = rule; *at; at++)
        if ((unsigned char)*at < ' ' || (unsigned char)*at > '~' || strchr("\"'\\", *at))
            return fail(EINVAL, "the rule '%s' holds a character that would need an escape", rule);
    return remedy_check_rule(rule);
}
