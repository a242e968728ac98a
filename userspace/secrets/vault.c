#include "secrets/vault.h"

#include <sys/param.h>

#include "base/fd.h"
#include "base/replace.h"
#include "base/text.h"
#include "ipc/message.h"
#include "secrets/lease.h"
#include "secrets/web.h"

#define TOKEN_BYTES_MAX 65536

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
    return fail(status == 403 ? EACCES : EREMOTEIO, "Vault answered %d: %s", status,
                *words || status != 404 ? words : "there is no such secret");
}

/* A lease's id is Vault's own text, and goes into the request's first line. */
static char *target_of(struct arena *arena, const char *path)
{
    const char *escaped = web_escape(arena, path, "/@+=:");

    return escaped ? arena_printf(arena, "/v1/%s", escaped) : NULL;
}

int vault_call(const struct vault *vault, const char *path, const json_t *body, json_t **answer)
{
    SCOPED_ARENA scratch = {0};
    SCOPED_FREE char *text = body ? json_dumps(body, 0) : NULL;
    struct web_response response = {0};
    struct web_request request = {.server = vault->server,
                                  .ca_file = variable("VAULT_CACERT"),
                                  .method = body ? "PUT" : "GET",
                                  .path = path ? target_of(&scratch, path) : NULL,
                                  .headers = vault->headers,
                                  .body = text ?: ""};

    NEED(request.path && (text || !body));
    int result = web_call(&scratch, &request, &response);
    if (result < 0)
        return fail_within(result, "Vault");
    json_decref(*answer);
    *answer = json_loadb(response.body.data, response.body.size, 0, NULL);
    return response.status / 100 == 2 ? 0 : refused(response.status, *answer);
}

/* What the engine that is mounted at a path does with a read. */
struct vault_mount {
    const char *route; /* the path to read */
    bool known, versioned, leases;
};

/* Guesses from the engine, since Vault's answer shows a lease only after it has been issued. */
static bool gives_leases(const char *type, const char *rest)
{
    return !text_has_word("kv generic cubbyhole ns_cubbyhole identity ns_identity system ns_system "
                          "token ns_token pki totp transit",
                          ' ', type) &&
           !text_after(rest, "static-cred");
}

static int locate(const struct vault *vault, const char *path, struct vault_mount *out)
{
    json_auto_t *answer = NULL;
    int result = vault_call(vault, arena_printf(vault->arena, "sys/internal/ui/mounts/%s", path),
                            NULL, &answer);
    const json_t *about = json_object_get(answer, "data");
    const char *version = json_member(json_object_get(about, "options"), "version");
    const char *prefix = json_member(about, "path");
    const char *rest = prefix ? text_after(path, prefix) : NULL;

    *out = (struct vault_mount){.route = path,
                                .known = prefix,
                                .versioned = version && text_is(version, "2"),
                                .leases =
                                    rest && gives_leases(json_member(about, "type") ?: "", rest)};
    /* As with `vault kv get`, a KV v2 path may leave out the "data/" after its mount. */
    if (rest && out->versioned && !text_after(rest, "data/"))
        NEED(out->route = arena_printf(vault->arena, "%sdata/%s", prefix, rest));
    return result == -EREMOTEIO || result == -EACCES ? 0 : result;
}

/* A KV v1 secret may have any shape, so the shape decides only if the mount is unknown. */
static const json_t *fields_of(const struct vault_mount *mount, const json_t *answer)
{
    const json_t *data = json_object_get(answer, "data");
    const json_t *version = json_object_get(json_object_get(data, "metadata"), "version");
    bool versioned = mount->known ? mount->versioned
                                  : strstr(mount->route, "/data/") && json_is_integer(version);

    return versioned ? json_object_get(data, "data") : data;
}

static int read_path(struct vault *vault, const char *path)
{
    json_auto_t *answer = NULL;
    struct vault_mount mount;

    TRY(locate(vault, path, &mount));
    if (mount.leases)
        TRY(lease_check_revocable(vault, path));
    TRY(VEC_RESERVE(vault->arena, &vault->reads, vault->reads.count + 1));
    TRY(vault_call(vault, mount.route, NULL, &answer));
    const char *lease = json_member(answer, "lease_id");
    struct vault_read *read = &vault->reads.at[vault->reads.count++];

    *read = (struct vault_read){.path = path,
                                .answer = json_incref(answer),
                                .fields = fields_of(&mount, answer),
                                .lease = lease && *lease ? lease : NULL};
    if (!read->lease)
        return 0;
    lease_keep(vault, read);
    if (mount.leases)
        return 0;
    const char *issuer = arena_strndup(vault->arena, lease, (strrchr(lease, '/') ?: lease) - lease);
    NEED(issuer);
    return lease_check_revocable(vault, issuer);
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
