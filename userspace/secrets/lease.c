#include "secrets/lease.h"

#include <sys/param.h>
#include <time.h>

#include "base/json.h"
#include "base/text.h"

#define REVOKE_TRIES 3
#define RENEW_MILLISECONDS_MIN 250

/* The last part of an id that no lease has. */
#define NO_SUCH_LEASE "bailey-probe"

static int64_t now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_BOOTTIME, &time);
    return (int64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

/*
 * With the id in the path, a Vault policy can be limited to one role's leases. Vault's own default
 * policy grants only the older form, with the id in the body.
 */
static int act_on_lease(const struct vault *vault, const char *action, const char *lease,
                        json_t *sync, json_t **answer)
{
    SCOPED_ARENA scratch = {0};
    json_auto_t *body = json_pack("{so*}", "sync", sync);

    NEED(body);
    int result =
        vault_call(vault, arena_printf(&scratch, "sys/leases/%s/%s", action, lease), body, answer);
    if (result != -EACCES)
        return result;
    NEED(json_object_set_new(body, "lease_id", json_string(lease)) == 0);
    return vault_call(vault, arena_printf(&scratch, "sys/leases/%s", action), body, answer);
}

static int revoke_lease(const struct vault *vault, const char *lease, bool sync)
{
    json_auto_t *answer = NULL;

    return act_on_lease(vault, "revoke", lease, json_boolean(sync), &answer);
}

/* Revoking a lease that does not exist succeeds, if Vault's policies allow the request. */
int lease_check_revocable(const struct vault *vault, const char *path)
{
    const char *lease = arena_printf(vault->arena, "%s/" NO_SUCH_LEASE, path);

    NEED(lease);
    int result = revoke_lease(vault, lease, true);
    if (result == -EACCES)
        return fail(
            EACCES,
            "the Vault token could not revoke a lease on %s; its policy needs \"update\" on "
            "sys/leases/revoke/%s/*",
            path, path);
    return result < 0 ? fail_within(result, "cannot tell whether a lease could be revoked") : 0;
}

static void schedule(struct vault_term *term, const json_t *about, const char *seconds_key)
{
    int64_t left = (int64_t)MIN(json_count(about, seconds_key), INT32_MAX / 1000) * 1000;
    bool renewable = json_flag(about, "renewable") && left > 0;

    term->expires_at = now() + left;
    term->renew_at = renewable ? now() + left / 3 : 0;
}

/* Returns false once it is too late. */
static bool try_again(struct vault_term *term)
{
    int64_t left = term->expires_at - now();

    term->renew_at = left > 0 ? now() + MAX(left / 4, RENEW_MILLISECONDS_MIN) : 0;
    return left > 0;
}

/* Vault revokes a token's leases when the token runs out. */
static void keep_token(struct vault *vault)
{
    json_auto_t *answer = NULL;
    int result = vault_call(vault, "auth/token/lookup-self", NULL, &answer);
    const json_t *about = json_object_get(answer, "data");

    schedule(&vault->token, about, "ttl");
    /* Renew at once if the lookup failed, or if the remaining time was rounded down to zero. */
    if (result < 0 || (!vault->token.renew_at && json_flag(about, "renewable")))
        vault->token.renew_at = now();
}

void lease_keep(struct vault *vault, struct vault_read *read)
{
    schedule(&read->term, read->answer, "lease_duration");
    if (!vault->token.expires_at)
        keep_token(vault);
}

bool leases_exist(const struct vault *vault)
{
    VEC_EACH (read, &vault->reads)
        if (read->lease)
            return true;
    return false;
}

static void renew_token(struct vault *vault)
{
    json_auto_t *body = json_object();
    json_auto_t *answer = NULL;

    if (vault_call(vault, "auth/token/renew-self", body, &answer) == 0)
        schedule(&vault->token, json_object_get(answer, "auth"), "lease_duration");
    else if (!try_again(&vault->token))
        say("cannot renew the Vault token, and its leases end with it: %s", error_message());
}

static void renew_lease(const struct vault *vault, struct vault_read *read)
{
    json_auto_t *answer = NULL;

    if (act_on_lease(vault, "renew", read->lease, NULL, &answer) == 0)
        schedule(&read->term, answer, "lease_duration");
    else if (!try_again(&read->term))
        say("the lease on vault:%s has run out: %s", read->path, error_message());
}

static bool is_due(const struct vault_term *term)
{
    return term->renew_at && term->renew_at <= now();
}

int leases_renew(struct vault *vault)
{
    if (is_due(&vault->token))
        renew_token(vault);
    int64_t next = vault->token.renew_at;

    VEC_EACH (read, &vault->reads) {
        if (is_due(&read->term))
            renew_lease(vault, read);
        if (read->term.renew_at && (!next || read->term.renew_at < next))
            next = read->term.renew_at;
    }
    return next ? (int)MAX(next - now(), 0) : -1;
}

static int end_lease(const struct vault *vault, const struct vault_read *read)
{
    int result = -EAGAIN;

    for (int tries = 0; result < 0 && result != -ETIMEDOUT && tries < REVOKE_TRIES; tries++)
        result = revoke_lease(vault, read->lease, true);
    if (result == 0)
        return 0;
    say("cannot revoke the lease on vault:%s: %s", read->path, error_message());
    /* Only a revocation that is queued is tried again by Vault itself. */
    if (result == -EREMOTEIO && revoke_lease(vault, read->lease, false) == 0)
        say("Vault has queued that revocation, and tries it again by itself");
    else
        say("it lasts until it or the token runs out; to end it: vault lease revoke %s",
            read->lease);
    return result;
}

int leases_revoke(const struct vault *vault)
{
    int worst = 0;

    VEC_EACH (read, &vault->reads)
        worst = (read->lease ? end_lease(vault, read) : 0) ?: worst;
    return worst;
}
