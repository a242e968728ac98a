#include "daemon/snapshots.h"

#include "base/event.h"
#include "daemon/catalog.h"
#include "daemon/janitor.h"
#include "daemon/pool.h"
#include "daemon/sandbox_entry.h"
#include "image/snapshot.h"

/* A fork whose source is being saved. */
struct pending_fork {
    struct manager *manager;
    struct principal principal;
    json_t *request, *template;
    int channel, source;
    loop_event *saved;
};

/* The request is made anew, since the owner and the quota are not the caller's to choose. */
static int hand_on(const struct manager *manager, const struct principal *principal,
                   struct sandbox_entry *entry, const char *op, const char *name, int channel)
{
    TRY(entry_check_is_current(entry));
    return entry_hand(
        entry, principal,
        json_pack("{ss ss* sI ss sI}", "op", op, "name", name, "owner", (json_int_t)principal->name,
                  "policy", entry->policy, "quota",
                  (json_int_t)(principal->trusted ? 0 : manager->settings.snapshot_quota)),
        channel);
}

int snapshots_pass_on(struct manager *manager, const struct principal *principal,
                      const json_t *request, int *channel)
{
    const char *op = json_member(request, "op"), *name = NULL;
    struct sandbox_entry *entry;

    if (text_is(op, "snapshot") && !(name = json_member(request, "name")))
        return fail(EINVAL, "a snapshot needs a name");
    TRY(entry_find(manager, principal, json_member(request, "sandbox"), &entry));
    return hand_on(manager, principal, entry, op, name, *channel);
}

static void fork_free(struct pending_fork **holder)
{
    struct pending_fork *fork = *holder;

    if (!fork)
        return;
    loop_event_free(&fork->saved);
    fd_close(&fork->channel);
    fd_close(&fork->source);
    json_decref(fork->request);
    json_decref(fork->template);
    free(fork);
}

static int claim_copy(struct pending_fork *fork)
{
    SCOPED_MESSAGE saved = {0};
    int result = message_receive(fork->source, MESSAGE_BYTES_MAX, &saved);

    TRY(result < 0 ? fail_within(result, "the sandbox") : message_failure(saved.json));
    NEED(json_object_update(fork->template, saved.json) == 0);
    json_object_set(fork->request, "env", json_object_get(saved.json, "env"));
    json_object_del(fork->template, "env");
    TRY(pools_check_room(fork->manager, &fork->principal));
    return pool_claim(fork->manager, &fork->principal, fork->request, fork->template,
                      &fork->channel);
}

CALLBACK(on_saved)
{
    SCOPED(fork_free) struct pending_fork *fork = context;
    int result = claim_copy(fork);

    if (result < 0)
        message_answer(fork->channel, result, NULL, NULL, 0);
}

int snapshots_fork(struct manager *manager, const struct principal *principal,
                   const json_t *request, int *channel)
{
    SCOPED(fork_free) struct pending_fork *fork = malloc(sizeof(*fork));
    struct sandbox_entry *entry;
    int ends[2];

    NEED(fork);
    *fork = (struct pending_fork){manager, *principal, json_deep_copy(request), NULL, -1, -1, NULL};
    json_object_del(fork->request, "publish");
    json_object_del(fork->request, "lent");
    TRY(pools_check_room(manager, principal));
    TRY(entry_find(manager, principal, json_member(request, "sandbox"), &entry));
    TRY(catalog_check_policy(manager, principal, entry->policy));
    TRY(message_pair(ends));
    SCOPED_FD theirs = ends[1];
    fork->source = ends[0];
    TRY(hand_on(manager, principal, entry, "snapshot", NULL, theirs));
    NEED(fork->request && (fork->template = json_pack("{ss sI sb}", "name", entry->policy, "author",
                                                      (json_int_t)principal->name, "cold", true)));
    TRY(loop_watch(manager->loop, fork->source, on_saved, fork, &fork->saved));
    TAKE(fork)->channel = fd_take(channel);
    return 0;
}

int snapshots_serve_list(struct manager *manager, const struct principal *principal,
                         const json_t *request, int *channel)
{
    json_t *list;

    (void)request;
    TRY(snapshots_list(&manager->caller, principal->name, &list));
    return message_send(*channel, json_pack("{so}", "snapshots", list), NULL, 0);
}

int snapshots_serve_remove(struct manager *manager, const struct principal *principal,
                           const json_t *request, int *channel)
{
    const char *name = json_member(request, "name") ?: "";

    TRY(snapshot_remove(&manager->caller, principal->name, name));
    json_auto_t *line = request_to_json("", "remove-snapshot", name, 0);
    json_object_update_new(line, principal_to_json(principal));
    audit_write(&manager->audit, line);
    pools_forget_snapshot(manager, principal->name, name);
    janitor_sweep(manager);
    return message_answer(*channel, 0, NULL, NULL, 0);
}
