#include "node/daemon_set.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/replace.h"
#include "base/text.h"
#include "ipc/message.h"
#include "secrets/web.h"

#define ACCOUNT "/var/run/secrets/kubernetes.io/serviceaccount"
#define NOT_FOUND 404
#define LOOK_EVERY_SECONDS 2

/* Leaves *out null if there is no such DaemonSet. */
static int call(const struct node_options *options, const char *method, const char *query,
                json_t **out)
{
    const char *host = getenv("KUBERNETES_SERVICE_HOST"), *port = getenv("KUBERNETES_SERVICE_PORT");
    struct web_response response;
    SCOPED_ARENA arena = {0};
    struct blob token;

    if (!host || !port)
        return fail(ENOENT, "KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not set");
    TRY(file_load(&arena, AT_FDCWD, ACCOUNT "/token", WEB_BODY_MAX, &token));
    bool ipv6 = strchr(host, ':');
    struct web_request request = {
        .server =
            arena_printf(&arena, "https://%s%s%s:%s", ipv6 ? "[" : "", host, ipv6 ? "]" : "", port),
        .ca_file = ACCOUNT "/ca.crt",
        .method = method,
        .path = arena_printf(&arena, "/apis/apps/v1/namespaces/%s/daemonsets/%s%s",
                             options->own_namespace, options->daemon_set, query),
        .headers = arena_printf(&arena, "Authorization: Bearer %.*s\r\n",
                                (int)strcspn(token.data, "\r\n"), token.data),
        .body = ""};
    NEED(request.server && request.path && request.headers);
    int result = web_call(&arena, &request, &response);
    if (result < 0)
        return fail_within(result, "the API server");
    json_auto_t *body = json_loadb(response.body.data, response.body.size, 0, NULL);
    if (!body ||
        (response.status / 100 != 2 && !text_is(json_member(body, "reason") ?: "", "NotFound")))
        return fail(EIO, "the API server answers %d: %s", response.status,
                    json_member(body, "message") ?: "");
    *out = response.status == NOT_FOUND ? NULL : json_incref(body);
    return 0;
}

int daemon_set_is_deleted(const struct node_options *options)
{
    json_auto_t *object = NULL;

    TRY(call(options, "GET", "", &object));
    return !object || json_member(json_object_get(object, "metadata"), "deletionTimestamp");
}

int daemon_set_delete(const struct node_options *options)
{
    json_auto_t *object = NULL;

    TRY(call(options, "DELETE", "?propagationPolicy=Foreground", &object));
    while (object) {
        sleep(LOOK_EVERY_SECONDS);
        json_decref(TAKE(object));
        TRY(call(options, "GET", "", &object));
    }
    return 0;
}
