#include "gateway/route.h"

#include <stdio.h>

#include "gateway/audit.h"
#include "gateway/cluster.h"
#include "netrules/address.h"
#include "synthetic.h"

struct route route_from(const struct gateway *gateway, const struct bly_destination *dialled)
{
    return (struct route){.name = names_at(gateway, bly_synthetic_place(&dialled->address)),
                          .to = *dialled};
}

void route_format(const struct route *route, char text[TARGET_SIZE])
{
    if (route->name)
        snprintf(text, TARGET_SIZE, "%s%s:%u", route->to.protocol == BLY_UDP ? "udp://" : "",
                 route->name->text, route->to.port);
    else
        destination_format(&route->to, text);
}

void route_report(struct gateway *gateway, const struct route *route, const struct refusal *refusal)
{
    char target[TARGET_SIZE];

    route_format(route, target);
    report_refusal(gateway, EVENT_CONNECT, "connect", target, refusal);
}

static struct topic topic_of(const struct route *route)
{
    return (struct topic){
        .kind = TOPIC_CONNECTION, .name = route->name ? route->name->text : NULL, .to = route->to};
}

bool route_needs_approval(const struct gateway *gateway, const struct route *route)
{
    struct topic topic = topic_of(route);

    return route->approval == APPROVAL_NONE && approval_is_possible(gateway, &topic);
}

bool route_awaits_approval(struct gateway *gateway, struct route *route, struct asker *asker,
                           loop_event *wakeup)
{
    struct topic topic = topic_of(route);
    char target[TARGET_SIZE];

    if (route->approval != APPROVAL_NONE)
        return false;
    route_format(route, target);
    bool waits = approval_awaits(gateway, &topic, target, asker, wakeup);
    route->approval = asker->outcome;
    return waits;
}

/* An approval stands in for an allow rule, so every restriction still holds. */
static struct ruling with_approval(const struct gateway *gateway, const struct route *route,
                                   struct ruling ruling)
{
    if (route->approval != APPROVAL_GIVEN || !ruling_is_default(ruling))
        return approval_explain(route->approval, ruling);
    return (struct ruling){.allowed = true,
                           .opened =
                               route->name && egress_opens_port(&gateway->egress, route->name->text,
                                                                route->to.port, route->to.protocol),
                           .rule = EGRESS_ONCE};
}

/* `target` is for the event, if audit mode lets a refused route through; or null for none. */
static struct ruling decide(struct gateway *gateway, const struct route *route, const char *target)
{
    struct subject subject = {.kind = EVENT_CONNECT, .operation = "connect", .target = target};
    const union bly_address *address = &route->to.address;

    /* TPROXY never sends loopback traffic here. If it did, we would dial the host's loopback. */
    if (!route->name &&
        (bly_synthetic_place(address) < BLY_SYNTHETIC_COUNT || bly_is_loopback(address)))
        return (struct ruling){.rule = EGRESS_DEFAULT, .remedy = "connect to a name"};
    subject.name = route->name ? route->name->text : NULL;
    subject.address = route->name ? NULL : address;
    struct ruling ruling = route->name ? egress_decide_connect(&gateway->egress, subject.name,
                                                               route->to.port, route->to.protocol)
                                       : egress_decide_address(&gateway->egress, &route->to);
    return audit_ruling(gateway, with_approval(gateway, route, ruling), subject);
}

struct ruling route_decide(struct gateway *gateway, const struct route *route)
{
    return decide(gateway, route, NULL);
}

struct ruling route_decide_resolved(struct gateway *gateway, const struct name *name,
                                    const struct bly_destination *to, const char *target)
{
    return audit_ruling(
        gateway,
        egress_decide_resolved(&gateway->egress, name->text, cluster_has(gateway, name->text), to),
        (struct subject){name->text, &to->address, EVENT_CONNECT, "connect", target});
}

struct ruling route_decide_completed(struct gateway *gateway, const struct route *route,
                                     const char *full, const char *target)
{
    return audit_ruling(
        gateway,
        egress_decide_completed(&gateway->egress, full, route->to.port, route->to.protocol),
        (struct subject){full, NULL, EVENT_CONNECT, "connect", target});
}

static void deny(struct gateway *gateway, const struct route *route, struct ruling ruling,
                 const char *error)
{
    struct refusal refusal;
    char target[TARGET_SIZE];

    route_format(route, target);
    refusal_deny(&refusal, ruling, target, "%s", error);
    route_report(gateway, route, &refusal);
}

struct ruling route_admit(struct gateway *gateway, const struct route *route)
{
    char target[TARGET_SIZE];

    route_format(route, target);
    struct ruling ruling = decide(gateway, route, target);
    if (!ruling.allowed)
        deny(gateway, route, ruling, ruling.reason ?: "the policy does not allow this destination");
    return ruling;
}

bool route_review(struct gateway *gateway, const struct route *route)
{
    struct ruling ruling = route_decide(gateway, route);

    if (ruling.allowed && ruling.opened && route->unseen) {
        ruling.remedy = "connect again";
        deny(gateway, route, ruling, "after an update, requests to this host must be judged");
        return false;
    }
    if (ruling.allowed && route->completed)
        ruling = route_decide_completed(gateway, route, route->completed->text, NULL);
    if (ruling.allowed && route->name && !route->proxied)
        ruling = route_decide_resolved(gateway, route->name, &route->to, NULL);
    if (!ruling.allowed)
        deny(gateway, route, ruling, "an update of the policy ended this connection");
    return ruling.allowed;
}

bool route_has_room(struct gateway *gateway, const struct route *route)
{
    struct refusal refusal;

    if (gateway->clients < GATEWAY_CLIENTS_MAX)
        return true;
    refusal_over_limit(&refusal, "connections", GATEWAY_CLIENTS_MAX);
    route_report(gateway, route, &refusal);
    return false;
}
