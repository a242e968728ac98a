#include "daemon/frontends.h"

#include <stdlib.h>

#include "base/event.h"
#include "base/text.h"
#include "daemon/launcher.h"
#include "daemon/requests.h"

#define CONNECTIONS_PER_USER 128
#define CONNECTIONS_PER_KEY 512
#define CONNECTIONS_MAX 2048
#define REQUEST_BYTES_UNTRUSTED (256 << 10)
#define PAUSE_MILLISECONDS 100
#define SPARE_MILLISECONDS 10

struct frontend {
    TAILQ_ENTRY(frontend) siblings;
    struct manager *manager;
    bool web;
    struct principal principal;
    int link;
    loop_event *readable;
};

/*
 * A frontend that waits for a client. It is born in a caller's cgroup, so it is for that one alone.
 */
struct spare {
    uid_t account;
    int link;
    bool wanted;
};

struct frontend_supply {
    struct spare trusted_spare, guest_spare; /* the second is for the other caller who came last */
    int web;
    bool web_served;
    loop_event *upkeep, *expiry;
    struct allowance failures;
};

static void frontend_free(struct frontend *frontend)
{
    TAILQ_REMOVE(&frontend->manager->frontends, frontend, siblings);
    loop_event_free(&frontend->readable);
    fd_close(&frontend->link);
    free(frontend);
}

void frontends_note_failure(struct manager *manager, const struct principal *principal,
                            const char *op, const json_t *request, int result)
{
    bool refused = result == -EPERM || result == -EDQUOT;

    if (refused)
        ++*(result == -EPERM ? &manager->metrics.refused_rights : &manager->metrics.refused_quota);
    if (!allowance_take(&manager->supply->failures)) {
        manager->audit.lost++;
        return;
    }
    json_auto_t *line = request_to_json("", op, "request", result);
    if (refused)
        json_object_set_new(line, "kind", json_string(event_kind_name(EVENT_LIFECYCLE)));
    if (principal)
        json_object_update_new(line, principal_to_json(principal));
    const char *asked_for =
        json_member(request, "sandbox") ?: json_member(json_object_get(request, "policy"), "name");
    json_object_set_new(line, "asked_for", json_sprintf("%.64s", asked_for ?: ""));
    audit_write(&manager->audit, line);
}

CALLBACK(on_request)
{
    struct frontend *frontend = context;
    struct manager *manager = frontend->manager;
    bool trusted = !frontend->web && frontend->principal.trusted;
    SCOPED_MESSAGE request = {0};
    int result =
        message_receive(fd, trusted ? MESSAGE_BYTES_MAX : REQUEST_BYTES_UNTRUSTED, &request);

    if (result == -EAGAIN)
        return;
    if (request.fd_count != 1) {
        if (result < 0 && result != -EPIPE)
            say("a frontend is dropped: %s", error_message());
        manager->supply->web_served &= !frontend->web;
        if (frontend->web)
            timer_set(manager->supply->upkeep, PAUSE_MILLISECONDS);
        frontend_free(frontend);
        return;
    }
    if (result == 0 && frontend->web)
        result = requests_serve_web(manager, request.json, request.fds[0]);
    else if (result == 0)
        result =
            callers_admit(&manager->callers, &frontend->principal)
                ?: requests_serve(manager, &frontend->principal, request.json, &request.fds[0]);
    if (result < 0) {
        message_answer(request.fds[0], result, NULL, NULL, 0);
        if (!frontend->web)
            frontends_note_failure(manager, &frontend->principal, json_member(request.json, "op"),
                                   request.json, result);
    }
}

/* Takes `link`, and lends `socket` to the frontend behind it. */
static int add_frontend(struct manager *manager, int link, int socket, bool web,
                        const struct principal *principal)
{
    SCOPED_FD own = link;
    SCOPED_FREE struct frontend *frontend = malloc(sizeof(*frontend));

    TRY(link);
    NEED(frontend);
    TRY(message_send(link,
                     json_pack("{sI sb}", "patience", (json_int_t)manager->settings.patience,
                               "ends_with_link", *principal->key_hash),
                     &socket, 1));
    *frontend =
        (struct frontend){.manager = manager, .web = web, .principal = *principal, .link = link};
    TRY(loop_watch(manager->loop, link, on_request, frontend, &frontend->readable));
    fd_take(&own);
    struct frontend *added = TAKE(frontend);
    TAILQ_INSERT_TAIL(&manager->frontends, added, siblings);
    return 0;
}

/* Returns the link of a spare frontend, or -1, and has the next one started soon. */
static int take_spare(struct manager *manager, uid_t account)
{
    struct frontend_supply *supply = manager->supply;
    struct spare *spare =
        account == manager->bounds.own_uid ? &supply->trusted_spare : &supply->guest_spare;

    if (spare->account != account)
        fd_close(&spare->link);
    spare->account = account;
    spare->wanted = true;
    if (spare == &supply->guest_spare)
        timer_set(supply->expiry, manager->settings.pool_idle);
    if (!evtimer_pending(supply->upkeep, NULL))
        timer_set(supply->upkeep, SPARE_MILLISECONDS);
    return fd_take(&spare->link);
}

static void renew_spare(struct manager *manager, struct spare *spare)
{
    if (spare->wanted && spare->link < 0)
        spare->link = launch_frontend(manager, FRONTEND_API, spare->account);
}

CALLBACK(on_expiry)
{
    struct frontend_supply *supply = context;

    fd_close(&supply->guest_spare.link);
    supply->guest_spare.wanted = false;
}

bool frontends_serve(const struct manager *manager, uid_t account)
{
    if (account == manager->bounds.own_uid)
        return false;
    LIST_EACH (frontend, &manager->frontends)
        if (frontend->principal.account == account)
            return true;
    return manager->supply->guest_spare.link >= 0 &&
           manager->supply->guest_spare.account == account;
}

bool frontends_serve_a_key(const struct manager *manager)
{
    LIST_EACH (frontend, &manager->frontends)
        if (*frontend->principal.key_hash)
            return true;
    return false;
}

/* Visitors to a caller's ports are counted apart, so that they cannot keep the caller out. */
int frontends_admit(struct manager *manager, int socket, const struct principal *principal)
{
    size_t own = 0, all = 0,
           most = *principal->key_hash ? CONNECTIONS_PER_KEY : CONNECTIONS_PER_USER;

    LIST_EACH (frontend, &manager->frontends) {
        own += !frontend->web && frontend->principal.name == principal->name &&
               (frontend->principal.scope >= SCOPE_PORTS) == (principal->scope >= SCOPE_PORTS);
        all++;
    }
    if (principal->trusted ? own >= CONNECTIONS_MAX : own >= most || all >= CONNECTIONS_MAX)
        return fail(EDQUOT, "too many connections are open; one can carry many calls");

    uid_t account = principal->account;
    int spare = take_spare(manager, account);
    if (spare >= 0 && add_frontend(manager, spare, socket, false, principal) == 0)
        return 0;
    return add_frontend(manager, launch_frontend(manager, FRONTEND_API, account), socket, false,
                        principal);
}

CALLBACK(on_upkeep)
{
    struct manager *manager = context;
    struct frontend_supply *supply = manager->supply;

    renew_spare(manager, &supply->trusted_spare);
    renew_spare(manager, &supply->guest_spare);
    if (supply->web >= 0 && !supply->web_served)
        supply->web_served =
            add_frontend(manager,
                         launch_frontend(manager, FRONTEND_METRICS, manager->bounds.own_uid),
                         supply->web, true, MANAGER_ITSELF(manager)) == 0;
    if (supply->web >= 0 && !supply->web_served)
        timer_set(supply->upkeep, PAUSE_MILLISECONDS);
}

int frontends_open(struct manager *manager)
{
    struct frontend_supply *supply = arena_alloc(manager->arena, 1, sizeof(*supply));

    NEED(supply);
    *supply = (struct frontend_supply){
        .web = -1, .trusted_spare = {manager->bounds.own_uid, -1, true}, .guest_spare.link = -1};
    NEED(supply->upkeep = evtimer_new(manager->loop, on_upkeep, manager));
    NEED(supply->expiry = evtimer_new(manager->loop, on_expiry, supply));
    manager->supply = supply;
    timer_set(supply->upkeep, 0);
    return 0;
}

void frontends_serve_metrics(struct manager *manager, int listener)
{
    manager->supply->web = listener;
}

void frontends_drop_revoked(struct manager *manager)
{
    LIST_EACH (frontend, &manager->frontends)
        if (*frontend->principal.key_hash &&
            !callers_rights(&manager->callers, &frontend->principal))
            frontend_free(frontend);
}

void frontends_close(struct manager *manager)
{
    struct frontend_supply *supply = manager->supply;

    loop_event_free(&supply->upkeep);
    loop_event_free(&supply->expiry);
    fd_close(&supply->web);
    fd_close(&supply->trusted_spare.link);
    fd_close(&supply->guest_spare.link);
    LIST_EACH (frontend, &manager->frontends)
        frontend_free(frontend);
}
