/* A pod's events and counts, on their way to the agent. A pod that floods loses only its own. */
#include <sys/param.h>
#include <unistd.h>

#include "base/text.h"
#include "ipc/packet.h"
#include "node/pod_worker.h"

#define CONTAINER_NAMES_MAX 64

void minder_count(struct minder *minder, const char *container, const char *what)
{
    if (json_object_size(minder->counts) >= CONTAINER_NAMES_MAX &&
        !json_object_get(minder->counts, container))
        container = "";
    if (!json_object_get(minder->counts, container))
        json_object_set_new(minder->counts, container, json_object());
    json_t *counts = json_object_get(minder->counts, container);
    json_object_set_new(counts, what, json_integer((json_int_t)json_count(counts, what) + 1));
    minder->changed = true;
}

/* The gateway and a link cannot tell a pod's containers apart, unless there is only one. */
static const struct tenant *author_of(const struct minder *minder, const struct event *event)
{
    const struct tenant *first = TAILQ_FIRST(&minder->containers);

    LIST_EACH (tenant, &minder->containers)
        if (tenant->cgroup == event->cgroup)
            return tenant;
    return first && !TAILQ_NEXT(first, siblings) && !event->cgroup && event->kind != EVENT_LIFECYCLE
               ? first
               : NULL;
}

void minder_deliver(struct minder *minder, const struct tenant *tenant, const struct event *event)
{
    bool lifecycle = event->kind == EVENT_LIFECYCLE;
    char what[64];

    if (!tenant || !tenant->name)
        tenant = author_of(minder, event);
    snprintf(what, sizeof(what), "%s %s", event_kind_name(event->kind),
             verdict_name(event->verdict));
    if (!lifecycle)
        minder_count(minder, tenant ? tenant->name : "", what);
    if (!lifecycle && event->verdict == VERDICT_ALLOW && !event->error &&
        !minder->options->log_allowed)
        return;
    json_auto_t *line = lifecycle || allowance_take(&minder->allowance)
                            ? event_to_json(event, tenant ? tenant->id : minder->uid)
                            : NULL;
    json_object_set_new(line, "container", json_text(tenant ? tenant->name : ""));
    json_object_set(line, "policy", json_object_get(minder->assignment, "policy"));
    if (!line || packet_send(STDIN_FILENO, json_pack("{sO}", "event", line), NULL, 0) < 0)
        minder->lost++;
}

void minder_note(struct minder *minder, const struct tenant *tenant, const char *operation,
                 const char *target, const char *rule, const char *error)
{
    minder->changed = true;
    minder_deliver(minder, tenant,
                   &(struct event){.kind = EVENT_LIFECYCLE,
                                   .operation = operation,
                                   .target = target,
                                   .rule = rule ?: "baseline:lifetime",
                                   .error = error});
}

void minder_complain(struct minder *minder, const struct tenant *tenant)
{
    minder->troubled = true;
    if (strncmp(minder->trouble, error_message(), sizeof(minder->trouble) - 1) == 0)
        return;
    snprintf(minder->trouble, sizeof(minder->trouble), "%s", error_message());
    minder_note(minder, tenant, NULL, "error", NULL, minder->trouble);
}

/* A sidecar may have no use for the secrets, so one container that can use them is enough. */
static void review_equipment(struct minder *minder)
{
    bool lacking = !TAILQ_EMPTY(&minder->containers);

    LIST_EACH (tenant, &minder->containers)
        lacking &= !tenant->equipped && tenant->generation == minder->generation;
    if (lacking && !minder->needs_restart)
        minder_note(minder, NULL, NULL, "needs-restart", NULL,
                    "it lacks its placeholders or its CA; restart it, and without NRI first "
                    "declare them in its spec");
    minder->needs_restart = lacking;
}

void minder_send_status(struct minder *minder)
{
    enum status status = minder->troubled ? STATUS_UNSUPPORTED : STATUS_ENFORCED;
    uint64_t lost = minder->gateway.lost_events;

    review_equipment(minder);
    LIST_EACH (tenant, &minder->containers) {
        status = MAX(status, tenant->status);
        lost += binding_lost_events(&tenant->bound.binding);
    }
    lost += minder->lost + (minder->pod ? binding_lost_events(&minder->pod->bound.binding) : 0);
    json_t *json =
        json_pack("{s{sO* ss ss sb sb sI sI sO}}", "status", "policy",
                  json_object_get(minder->assignment, "policy"), "mode",
                  json_flag(minder->assignment, "audits") ? "audit" : "enforce", "status",
                  status_name(status), "synced", minder->synced && !minder_is_behind(minder),
                  "needs_restart", minder->needs_restart, "lost", (json_int_t)lost, "bytes_out",
                  (json_int_t)minder->bytes_out + (json_int_t)minder->gateway.bytes_out, "counts",
                  minder->counts);
    minder->changed = packet_send(STDIN_FILENO, json, NULL, 0) < 0;
}
