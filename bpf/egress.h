/* SPDX-License-Identifier: (MIT OR GPL-2.0-only) */
/* From a destination to a verdict and an event, for a sandbox's cgroup and for its link alike. */
#pragma once

#include "packet.h"
#include "report.h"
#include "synthetic.h"

/* `of_packet` says that the current task may be unrelated, as it is in an interrupt. */
BLY_INLINE bool may_leave(const struct bly_binding *binding, struct bly_event *event,
                          bool of_packet)
{
    if (binding->flags & BLY_BIND_STEERED &&
        bly_synthetic_place(&event->to.address) < BLY_SYNTHETIC_COUNT)
        return true;

    struct bly_table table = {binding->layout};
    event->verdict = bly_decide_net(&table, &event->to);
    bool asks = binding->flags & BLY_BIND_ASKS && event->verdict.rule == BLY_RULE_DEFAULT;
    /* The gateway judges it again, and reports it. */
    if (!event->verdict.allowed && (asks || binding->flags & BLY_BIND_AUDITS) &&
        (binding->flags & BLY_BIND_STEERED) && event->verdict.rule != BLY_RULE_METADATA &&
        (event->to.protocol == BLY_TCP || event->to.protocol == BLY_UDP))
        return true;
    if (!event->verdict.allowed ||
        (event->operation == BLY_OP_CONNECT && is_reported(binding, event->verdict))) {
        if (!of_packet)
            name_task(event);
        send_event(binding, event, sizeof(*event));
    }
    return event->verdict.allowed;
}
