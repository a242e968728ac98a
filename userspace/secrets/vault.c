#include "secrets/vault.h"

#include <sys/param.h>

#include "base/fd.h"
#include "base/parcel.h"
#include "base/replace.h"
#include "base/text.h"
#include "secrets/web.h"

#define REVOKE_TRIES 3
#define TOKEN_BYTES_MAX 65536

static time_t now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_BOOTTIME, &time);
    return time.tv_sec;
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

/* The settings are those of Vault's own command line. */
static int configure(struct vault *vault)
{
    const char *token = variable("VAULT_TOKEN"), *space = variable("VAULT_NAMESPACE");
    const char *path = arena_printf(vault->arena, "%s/.vault-token", variable("HOME") ?: "");
    struct blob saved;

    NEED(path);
    if (!(vault->server = variable("VAULT_ADDR")))
        return fail(EINVAL, "VAULT_ADDR is not set");
    if (!token && file_load(vault->arena, AT_FDCWD, path, TOKEN_BYTES_MAX, &saved) == 0)
        NEED(token = arena_strndup(vault->arena, saved.data, strcspn(saved.data, " \t\r\n")));
    if (!token || !*token)
        return fail(EACCES, "there is no VAULT_TOKEN and no ~/.vault-token");
    if (strpbrk(token, "\r\n") || (space && strpbrk(space, "\r\n")))
        return fail(EINVAL, "the Vault token or namespace holds a line break");
    NEED(vault->headers = arena_printf(
             vault->arena, "X-Vault-Request: true\r\nX-Vault-Token: %s\r\n%s%s%s", token,
             space ? "X-Vault-Namespace: " : "", space ?: "", space ? "\r\n" : ""));
    return 0;
}

static int refused(int status, const json_t *answer)
{
    const char *error = json_string_value(json_array_get(json_object_get(answer, "errors"), 0));
    char words[256] = "";

    /* Following it would send the token to a host that the user did not name. */
    if (status == 307)
        return fail(EREMOTEIO,
                    "Vault redirects, as a standby does; set VAULT_ADDR to the active server");
    /* Vault's messages run over several lines. */
    for (size_t length = 0; error && *error && length < sizeof(words) - 1; error++)
        if ((unsigned char)*error > ' ' || (length > 0 && words[length - 1] != ' '))
            words[length++] = (char)MAX((unsigned char)*error, ' ');
    return fail(EREMOTEIO, "Vault answered %d: %s", status,
                *words || status != 404 ? words : "there is no such secret");
}

/* With a body it is a PUT. `answer` gets null where Vault sends nothing. */
static int call(const struct vault *vault, const char *route, const char *rest, const char *body,
                json_t **answer)
{
    SCOPED_ARENA scratch = {0};
    struct web_response response = {0};
    struct web_request request = {.server = vault->server,
                                  .ca_file = variable("VAULT_CACERT"),
                                  .method = body ? "PUT" : "GET",
                                  .path = arena_printf(&scratch, "/v1/%s%s", route, rest),
                                  .headers = vault->headers,
                                  .body = body ?: ""};

    NEED(request.path);
    int result = web_call(&scratch, &request, &response);
    if (result < 0)
        return fail_within(result, "Vault");
    *answer = json_loadb(response.body.data, response.body.size, 0, NULL);
    return response.status / 100 == 2 ? 0 : refused(response.status, *answer);
}

/* As with `vault kv get`, the path of a KV v2 secret may leave out the "data/" after its mount. */
static int locate(const struct vault *vault, const char *path, const char **route)
{
    json_auto_t *answer = NULL;
    int result = call(vault, "sys/internal/ui/mounts/", path, NULL, &answer);
    const json_t *mount = json_object_get(answer, "data");
    const char *version = json_member(json_object_get(mount, "options"), "version");
    const char *prefix = json_member(mount, "path");
    const char *rest = prefix ? text_after(path, prefix) : NULL;

    *route = path;
    if (rest && version && text_is(version, "2") && !text_after(rest, "data/"))
        NEED(*route = arena_printf(vault->arena, "%sdata/%s", prefix, rest));
    return result == -EREMOTEIO ? 0 : result;
}

static void schedule(struct vault_read *read, const json_t *answer)
{
    json_int_t seconds = json_integer_value(json_object_get(answer, "lease_duration"));
    bool renewable = json_is_true(json_object_get(answer, "renewable")) && seconds > 0;

    seconds = MIN(seconds, INT32_MAX / 1000);
    read->expires_at = now() + seconds;
    read->renew_at = renewable ? now() + MAX(seconds / 3, 1) : 0;
}

static int read_path(struct vault *vault, const char *path)
{
    json_auto_t *answer = NULL;
    const char *route;

    TRY(locate(vault, path, &route));
    TRY(call(vault, route, "", NULL, &answer));
    const json_t *data = json_object_get(answer, "data");
    const char *lease = json_member(answer, "lease_id");
    bool versioned = json_is_object(json_object_get(data, "metadata"));
    struct vault_read read = {.path = path,
                              .answer = answer,
                              .fields = versioned ? json_object_get(data, "data") : data,
                              .lease = lease && *lease ? lease : NULL};

    if (read.lease)
        schedule(&read, answer);
    TRY(VEC_PUSH(vault->arena, &vault->reads, read));
    answer = NULL;
    return 0;
}

int vault_fetch(struct vault *vault, const char *reference, const char **value)
{
    reference += strspn(reference, "/");
    const char *field = strchr(reference, '#') + 1;
    const char *path = arena_strndup(vault->arena, reference, field - 1 - reference);
    size_t index = 0;

    NEED(path);
    if (!vault->headers)
        TRY(configure(vault));
    while (index < vault->reads.count && !text_is(vault->reads.at[index].path, path))
        index++;
    if (index == vault->reads.count)
        TRY(read_path(vault, path));
    *value = json_member(vault->reads.at[index].fields, field);
    return *value ? 0 : fail(ENOENT, "%s has no text field '%s'", path, field);
}

bool vault_has_leases(const struct vault *vault)
{
    VEC_EACH (read, &vault->reads)
        if (read->lease)
            return true;
    return false;
}

static int act_on_lease(const struct vault *vault, const struct vault_read *read,
                        const char *action, json_t *sync, json_t **answer)
{
    json_auto_t *json = json_pack("{ss so*}", "lease_id", read->lease, "sync", sync);
    SCOPED_FREE char *body = json_dumps(json, 0);

    NEED(body);
    return call(vault, "sys/leases/", action, body, answer);
}

static void renew(const struct vault *vault, struct vault_read *read)
{
    json_auto_t *answer = NULL;

    if (act_on_lease(vault, read, "renew", NULL, &answer) == 0) {
        schedule(read, answer);
    } else if (read->expires_at > now()) {
        read->renew_at = now() + MAX((read->expires_at - now()) / 4, 1);
    } else {
        say("the lease on vault:%s has run out: %s", read->path, error_message());
        read->renew_at = 0;
    }
}

int vault_renew(struct vault *vault)
{
    time_t next = 0;

    VEC_EACH (read, &vault->reads) {
        if (read->renew_at && read->renew_at <= now())
            renew(vault, read);
        if (read->renew_at && (!next || read->renew_at < next))
            next = read->renew_at;
    }
    return next ? (int)MAX(next - now(), 0) * 1000 : -1;
}

int vault_revoke(struct vault *vault)
{
    int worst = 0;

    VEC_EACH (read, &vault->reads) {
        int result = read->lease ? -EAGAIN : 0;

        for (int tries = 0; result < 0 && result != -ETIMEDOUT && tries < REVOKE_TRIES; tries++) {
            json_auto_t *answer = NULL;

            result = act_on_lease(vault, read, "revoke", json_true(), &answer);
        }
        if (result < 0) {
            say("cannot revoke the lease on vault:%s, which lasts until it runs out: %s",
                read->path, error_message());
            worst = result;
        }
        /* Only a revocation that is queued is tried again by Vault itself. */
        if (result == -EREMOTEIO) {
            json_auto_t *answer = NULL;

            act_on_lease(vault, read, "revoke", json_false(), &answer);
        }
    }
    return worst;
}
