#include "daemon/http/routes.h"

#include <string.h>

#include "base/base64.h"
#include "daemon/http/calls.h"
#include "daemon/http/relay.h"
#include "daemon/http/replicas.h"
#include "daemon/http/shapes.h"

/* Where E2B's own servers listen in a sandbox. */
#define PORT_ENVD 49983
#define PORT_CODE 49999

enum body_kind {
    BODY_JSON,
    BODY_RAW,
    BODY_CONNECT,
    BODY_CONNECT_STREAM,
    BODY_CONNECT_MANY, /* envelopes, which the call reads as they come */
};

/* In a path, $ stands for a sandbox's id, and * for another name. A null path ends a table. */
struct http_route {
    const char *method, *path;
    call_server *serve;
    enum body_kind body;
};

static const struct http_route api_routes[] = {
    {"POST", "/sandboxes", serve_new_sandbox, BODY_JSON},
    {"POST", "/v2/sandboxes", serve_new_sandbox, BODY_JSON},
    {"GET", "/sandboxes", serve_list_running, BODY_JSON},
    {"GET", "/v2/sandboxes", serve_list, BODY_JSON},
    {"GET", "/sandboxes/metrics", NULL, BODY_JSON},
    {"GET", "/sandboxes/$", serve_sandbox, BODY_JSON},
    {"DELETE", "/sandboxes/$", serve_kill, BODY_JSON},
    {"POST", "/sandboxes/$/connect", serve_connect, BODY_JSON},
    {"POST", "/v2/sandboxes/$/connect", serve_connect, BODY_JSON},
    {"POST", "/sandboxes/$/timeout", serve_timeout, BODY_JSON},
    {"POST", "/sandboxes/$/refreshes", serve_refresh, BODY_JSON},
    {"GET", "/sandboxes/$/metrics", serve_metrics, BODY_JSON},
    {"PUT", "/sandboxes/$/network", serve_network, BODY_JSON},
    {"POST", "/sandboxes/$/pause", serve_pause, BODY_JSON},
    {"POST", "/sandboxes/$/resume", serve_resume, BODY_JSON},
    {"POST", "/sandboxes/$/fork", serve_fork, BODY_JSON},
    {"POST", "/sandboxes/$/snapshots", serve_snapshot, BODY_JSON},
    {"GET", "/snapshots", serve_list_snapshots, BODY_JSON},
    {"DELETE", "/templates/*", serve_remove_snapshot, BODY_JSON},
    {0},
};

static int describe_running(struct visit *visit)
{
    int result = agent_describe(visit);

    if (result == -ENOENT || (result == 0 && sandbox_is_paused(visit->sandbox)))
        return result ? GONE() : STOPPED("it is paused");
    return result;
}

static int serve_health(struct visit *visit)
{
    return describe_running(visit) ?: respond_empty(visit);
}

static const struct http_route envd_routes[] = {
    {"GET", "/health", serve_health, BODY_JSON},
    {"GET", "/files", serve_download, BODY_JSON},
    {"POST", "/files", serve_upload, BODY_RAW},
    {"POST", "/process.Process/Start", serve_start, BODY_CONNECT_STREAM},
    {"POST", "/process.Process/Connect", serve_attach, BODY_CONNECT_STREAM},
    {"POST", "/process.Process/List", serve_processes, BODY_CONNECT},
    {"POST", "/process.Process/Update", serve_resize, BODY_CONNECT},
    {"POST", "/process.Process/SendInput", serve_input, BODY_CONNECT},
    {"POST", "/process.Process/SendSignal", serve_signal, BODY_CONNECT},
    {"POST", "/process.Process/CloseStdin", serve_close_stdin, BODY_CONNECT},
    {"POST", "/process.Process/StreamInput", serve_input_stream, BODY_CONNECT_MANY},
    {"POST", "/process.Process/*", NULL, BODY_CONNECT},
    {"POST", "/filesystem.Filesystem/Stat", serve_stat, BODY_CONNECT},
    {"POST", "/filesystem.Filesystem/MakeDir", serve_make_folder, BODY_CONNECT},
    {"POST", "/filesystem.Filesystem/Move", serve_move, BODY_CONNECT},
    {"POST", "/filesystem.Filesystem/ListDir", serve_list_folder, BODY_CONNECT},
    {"POST", "/filesystem.Filesystem/Remove", serve_remove, BODY_CONNECT},
    {"POST", "/filesystem.Filesystem/WatchDir", serve_watch, BODY_CONNECT_STREAM},
    {"POST", "/filesystem.Filesystem/*", NULL, BODY_CONNECT},
    {0},
};

static const struct http_route code_routes[] = {
    {"GET", "/health", serve_health, BODY_JSON},
    {"POST", "/execute", serve_execute, BODY_JSON},
    {"POST", "/contexts", serve_create_context, BODY_JSON},
    {"GET", "/contexts", serve_list_contexts, BODY_JSON},
    {"POST", "/contexts/*/restart", serve_restart_context, BODY_JSON},
    {"DELETE", "/contexts/*", serve_remove_context, BODY_JSON},
    {0},
};

static bool path_matches(const char *pattern, const char *path, struct blob *name)
{
    for (; *pattern; pattern++) {
        if (strchr("$*", *pattern))
            path += (*name = (struct blob){path, strcspn(path, "/")}).size;
        else if (*path++ != *pattern)
            return false;
    }
    return !*path;
}

/* The result has no server where the call is not known. */
static int find_route(struct visit *visit, const struct http_route *routes,
                      const struct http_route **out)
{
    struct blob name = blob_of("");

    while (routes->path && !(text_is(routes->method, visit->method) &&
                             path_matches(routes->path, visit->path, &name)))
        routes++;
    if (routes->body >= BODY_CONNECT)
        visit->errors = routes->body == BODY_CONNECT ? ERRORS_CONNECT : ERRORS_CONNECT_STREAM;
    *out = routes;
    return http_unescape(visit->arena, name, false, &visit->name);
}

static int serve(struct visit *visit, const struct http_route *route)
{
    if (!route->serve)
        return NOT_IMPLEMENTED("%s %.200s", visit->method, visit->path);
    if (route->body >= BODY_CONNECT &&
        !strstr(http_field(&visit->request, "content-type") ?: "", "json"))
        return NOT_IMPLEMENTED("any encoding of messages but JSON");
    if (route->body != BODY_RAW && route->body != BODY_CONNECT_MANY)
        TRY(visit_read_json(visit, route->body == BODY_CONNECT_STREAM));
    return route->serve(visit);
}

/* Only a whole id names a sandbox. */
static int read_id(struct visit *visit, const char *id, int *replica)
{
    if (strspn(id, HEX_DIGITS) != LOCAL_ID_LENGTH)
        return fail(ENOENT, "no sandbox of yours has that id");
    memcpy(visit->id, id, LOCAL_ID_LENGTH);
    return replica_of(visit, id + LOCAL_ID_LENGTH, replica);
}

/* That of a request to a port is the server's own, and is not read. */
static int read_query(struct visit *visit)
{
    const char *mark = strchr(visit->request.target, '?');

    return http_read_query(mark ? mark + 1 : "", 1, &visit->query);
}

static int route_to_api(struct visit *visit)
{
    const struct http_route *route;
    int replica = HERE, found = 0;

    if (text_is(visit->path, "/health"))
        return respond_empty(visit);
    if (json_object_get(visit->query, "signature"))
        return NOT_IMPLEMENTED("signed URLs");
    TRY(agent_log_in(visit, PROOF_KEY));
    TRY(find_route(visit, api_routes, &route));
    if (route->path && strchr(route->path, '$'))
        found = read_id(visit, visit->name, &replica);
    if (route->serve == serve_remove_snapshot)
        found = snapshot_id_parse(visit, visit->name, &visit->name, &replica);
    TRY(found);
    if (route->serve == serve_remove_snapshot && !found && visit->config->replica != HERE)
        return fail(ENOENT, "among replicas, a snapshot is named by its whole id");
    return replica == HERE ? serve(visit, route) : replica_relay(visit, replica);
}

/* A sandbox has one user, whom the SDKs call "user". */
static int check_user(struct visit *visit)
{
    const char *basic = text_after(http_field(&visit->request, "authorization") ?: "", "Basic ");
    struct blob name = blob_of(json_member(visit->query, "username") ?: "");

    if (basic)
        TRY(base64_decode(visit->arena, basic, &name));
    NEED(name.data = arena_strndup(visit->arena, name.data, strcspn(name.data, ":")));
    if (!*name.data || text_is(name.data, "user") ||
        text_is(name.data, json_flag(visit->sandbox, "as_root") ? "root" : "sandbox"))
        return 0;
    return NOT_IMPLEMENTED(
        "another user than the sandbox's own; for root, install a policy with as_root");
}

/* The SDKs tell by the status whether it is the sandbox that has gone, or a file or process. */
static int explain(struct visit *visit, int result)
{
    const char *why = arena_strdup(visit->arena, error_message());

    if (result != -ENOENT && result != -ENOTEMPTY && result != -EPIPE)
        return result;
    NEED(why);
    int state = describe_running(visit);
    if (state == -EPIPE)
        return fail(ENOTCONN, "the agent has stopped, or the key was revoked");
    return state == -NOT_RUNNING ? state : fail(-result, "%s", why);
}

static int route_to_service(struct visit *visit, const struct http_route *route)
{
    if (json_object_get(visit->query, "signature"))
        return NOT_IMPLEMENTED("signed URLs");
    TRY(agent_log_in(visit, PROOF_SANDBOX));
    if (!text_is(json_member(visit->sandbox, "sandbox") ?: "", visit->id))
        TRY(describe_running(visit));
    TRY(check_user(visit));
    int result = serve(visit, route);
    return result < 0 ? explain(visit, result) : 0;
}

static int route_to_sandbox(struct visit *visit, const char *id, const char *port_text)
{
    unsigned long port = strtoul(port_text, NULL, 10);
    const struct http_route *route = NULL;
    int replica;

    if (port < 1 || port > UINT16_MAX || port_text[strspn(port_text, DIGITS)])
        return fail(EINVAL, "a port is a number from 1 to 65535");
    if (port == PORT_CODE)
        visit->errors = ERRORS_IN_REASON;
    if (port == PORT_ENVD || port == PORT_CODE)
        TRY(find_route(visit, port == PORT_ENVD ? envd_routes : code_routes, &route));
    if (read_id(visit, id, &replica) < 0)
        return -NOT_RUNNING; /* not GONE(), since it may run on a replica that was added later */
    if (replica != HERE)
        return replica_relay(visit, replica);
    if (!route)
        return relay_to_port(visit, port);
    return read_query(visit) ?: route_to_service(visit, route);
}

int route_request(struct visit *visit)
{
    const char *target = visit->request.target, *host = http_field(&visit->request, "host") ?: "";
    const char *id = http_field(&visit->request, "e2b-sandbox-id"),
               *port = http_field(&visit->request, "e2b-sandbox-port");
    size_t digits = strspn(host, DIGITS);

    visit->method = llhttp_method_name(visit->request.parser.method);
    if (*target != '/')
        return fail(EBADMSG, "the request's target must be a path");
    NEED(visit->path = arena_strndup(visit->arena, target, strcspn(target, "?")));
    /* A host such as 3000-ID.example.com */
    if (digits && host[digits] == '-' && strspn(host + digits + 1, HEX_DIGITS) == LOCAL_ID_LENGTH)
        NEED((port = arena_strndup(visit->arena, host, digits)) &&
             (id = arena_strndup(visit->arena, host + digits + 1,
                                 strcspn(host + digits + 1, ".:"))));
    if (id)
        return route_to_sandbox(visit, id, port ?: "49983");
    return read_query(visit) ?: route_to_api(visit);
}
