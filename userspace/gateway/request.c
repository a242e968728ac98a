#include "gateway/request.h"

#include "base/text.h"
#include "gateway/audit.h"
#include "gateway/foreign.h"
#include "gateway/search.h"
#include "gateway/upstream.h"
#include "netrules/url_path.h"

#define FORWARD_TO "x-forward-to"

static bool is_target(const char *target)
{
    for (const char *at = target; *at; at++)
        if ((unsigned char)*at <= ' ' || *at == 0x7f || *at == '#')
            return false;
    return *target == '/' || text_is(target, "*");
}

static int read_url(const char *text, struct url *url)
{
    TRY(url_parse(text, url));
    if (url->wildcard || (url->scheme != SCHEME_HTTP && url->scheme != SCHEME_HTTPS))
        return fail(EINVAL, "it must start with https:// or http:// and name one host");
    return 0;
}

/* Makes `url` the request's own host and target. */
static int aim_at(struct flow *request, const struct url *url, const char *path)
{
    NEED(request->target = arena_printf(request->arena, "%s%.*s", *path == '/' ? "" : "/",
                                        (int)strcspn(path, "#"), path));
    request->authority = url->port ? arena_printf(request->arena, "%s:%u", url->name, url->port)
                                   : arena_strdup(request->arena, url->name);
    NEED(request->authority);
    return 0;
}

/* Finds the host that a request to the forwarder is for. */
static int read_forwarded(struct flow *request, struct url *url)
{
    const char *text = flow_get(request, FORWARD_TO);

    if (!text)
        return fail(EINVAL, "send the real URL in an X-Forward-To header");
    if (read_url(text, url) < 0)
        return fail_within(-EPERM, "the URL in X-Forward-To is refused");
    flow_remove(request, FORWARD_TO);
    url->port = url->port == url_port(&(struct url){.scheme = url->scheme}) ? 0 : url->port;
    return aim_at(request, url, *url->path ? url->path : request->target);
}

/* Finds the host that any other request names, in its target or else in Host. */
static int read_direct(struct flow *request, const struct origin_server *dialled, struct url *url)
{
    const char *host = request->authority ? request->authority : dialled->route.name->text;

    if (*request->target != '/' && *request->target != '*') {
        TRY(read_url(request->target, url));
        TRY(aim_at(request, url, url->path));
    } else if (url_parse(host, url) < 0 || url->scheme || url->wildcard || *url->path) {
        return fail(EINVAL, "the Host header is not a host name");
    } else {
        request->authority = host;
    }
    url->scheme = dialled->tls ? SCHEME_HTTPS : SCHEME_HTTP;
    url->port = url->port ? url->port : dialled->route.to.port;
    return 0;
}

/* Describes the request in the form of a rule. The query may be private, so it is left out. */
static int describe(struct exchange *exchange, const struct url *url)
{
    const struct flow *request = &exchange->request;
    char port[8] = "", text[TARGET_SIZE];

    if (url_port(url) != url_port(&(struct url){.scheme = url->scheme}))
        snprintf(port, sizeof(port), ":%u", url->port);
    snprintf(text, sizeof(text), "%s %s://%s%s%.*s", request->method,
             url->scheme == SCHEME_HTTPS ? "https" : "http", url->name, port,
             (int)strcspn(request->target, "?"), request->target);
    NEED(exchange->shown = arena_strdup(&exchange->arena, text));
    return 0;
}

/* A request may give a short form of the name that was dialled, and is judged under the full one.
 */
static int complete_name(struct exchange *exchange, const struct origin_server *dialled,
                         struct url *url)
{
    struct flow *request = &exchange->request;
    const char *full = dialled->route.name->text;

    /* Over TLS the server proves the full name, and a secret must go to no other site of its. */
    if (dialled->tls && search_is_short_for(exchange->gateway, url->name, full))
        NEED(request->authority =
                 arena_printf(request->arena, "%s%s", full, strchrnul(request->authority, ':')));
    if (search_means(exchange->gateway, url->name, full))
        snprintf(url->name, sizeof(url->name), "%s", full);
    return 0;
}

static int read_request(struct exchange *exchange, const struct origin_server *dialled,
                        struct url *url)
{
    struct flow *request = &exchange->request;

    if (!request->method || !request->target || !is_token(blob_of(request->method)) ||
        strcasecmp(request->method, "CONNECT") == 0)
        return fail(EINVAL, "the gateway is not a proxy; connect to the host itself");
    TRY(dialled->route.name ? read_direct(request, dialled, url) : read_forwarded(request, url));
    if (!is_target(request->target))
        return fail(EINVAL, "the request's target is malformed");
    if (dialled->route.name)
        TRY(complete_name(exchange, dialled, url));
    return describe(exchange, url);
}

static int list_own(struct exchange *exchange, const char *host, struct own_credentials *out)
{
    const struct gateway *gateway = exchange->gateway;

    VEC_EACH (rule, &gateway->egress.rules) {
        if (!egress_is_secret_of(rule, host))
            continue;
        const struct secret *secret = &gateway->secrets[rule->secret];
        TRY(VEC_PUSH(&exchange->arena, &out->secrets, secret));
        TRY(VEC_PUSH(&exchange->arena, &out->placeholders, secret->placeholder));
    }
    return 0;
}

/* Judges the request by the rules, and its headers too if its host has a secret with `only`. */
static int decide(struct exchange *exchange, const struct egress_request *asked, struct ruling *out)
{
    const struct egress *egress = &exchange->gateway->egress;
    const struct egress_rule *only = egress_find_only(egress, asked->name);
    struct own_credentials own = {0};
    const char *header = NULL, *reason;

    if (only) {
        TRY(list_own(exchange, asked->name, &own));
        TRY(foreign_find(&own, &exchange->request, &header));
    }
    *out = exchange->asker.outcome == APPROVAL_GIVEN ? egress_decide_approved(egress, asked)
                                                     : egress_decide_request(egress, asked);
    if (!out->allowed || !header)
        return 0;
    NEED(reason = arena_printf(&exchange->arena,
                               "the header %.64s holds a credential that is not the sandbox's own",
                               header));
    *out = egress_refuse_credential(only, reason);
    return 0;
}

static bool names_other_host(const struct route *route, const struct egress_request *asked)
{
    return route->name &&
           (!text_is(asked->name, route->name->text) || asked->port != route->to.port);
}

/* The answer about a connection holds for its requests too, so that nobody is asked twice. */
static bool awaits_approval(struct exchange *exchange, const struct route *route,
                            const struct egress_request *asked)
{
    struct topic topic = {.kind = TOPIC_REQUEST,
                          .name = asked->name,
                          .to = {.port = asked->port, .protocol = BLY_TCP},
                          .tls = asked->tls,
                          .method = asked->method,
                          .path = asked->path};

    if (route->approval != APPROVAL_NONE)
        exchange->asker.outcome = route->approval;
    return !names_other_host(route, asked) &&
           approval_awaits(exchange->gateway, &topic, exchange->shown, &exchange->asker,
                           exchange->front);
}

static bool judge(struct exchange *exchange, const struct origin_server *dialled,
                  const struct egress_request *asked, struct ruling ruling, struct refusal *refusal)
{
    struct gateway *gateway = exchange->gateway;
    const struct route *route = &dialled->route;
    char remedy[REMEDY_SIZE];

    if (names_other_host(route, asked)) {
        struct ruling mismatch = {.rule = "name-mismatch",
                                  .remedy = "connect to the host that the request names"};

        refusal_deny(refusal, mismatch, NULL, "this connection is to %s:%u", route->name->text,
                     route->to.port);
        return false;
    }
    ruling = approval_explain(exchange->asker.outcome, ruling);
    if (!ruling.allowed && !ruling.remedy) {
        remedy_allow_request(&gateway->egress, asked, remedy);
        secret_amend_remedy(gateway, &exchange->request, asked->name, remedy);
        ruling.remedy = remedy;
    }
    if (!ruling.allowed && url_path_is_plain(asked->path))
        ruling = audit_ruling(
            gateway, ruling,
            (struct subject){asked->name, NULL, EVENT_HTTP, "request", exchange->shown});
    if (!ruling.allowed)
        refusal_deny(refusal, ruling, NULL, "%s",
                     ruling.reason ?: "the policy does not allow this request");
    else if (gateway_is_spent(gateway))
        refusal_over_budget(refusal, gateway);
    else if (gateway->exchanges > GATEWAY_EXCHANGES_MAX)
        refusal_over_limit(refusal, "requests in flight", GATEWAY_EXCHANGES_MAX);
    else if (!(exchange->rule = arena_strdup(&exchange->arena, ruling.rule)))
        refusal_fail(refusal, 503, ruling.rule, "out of memory");
    else
        return true;
    exchange->rule = "none";
    return false;
}

/* A host may echo on any port a secret that it got over TLS, so all its replies are searched. */
static int list_secrets(struct exchange *exchange, const struct egress_request *asked,
                        secret_uses *sent)
{
    struct gateway *gateway = exchange->gateway;
    size_t last_watched = SIZE_MAX, last_sent = SIZE_MAX;

    VEC_EACH (rule, &gateway->egress.rules) {
        if (!egress_is_secret_of(rule, asked->name))
            continue;
        const struct secret *secret = &gateway->secrets[rule->secret];

        for (size_t i = 0; rule->secret != last_watched && i < secret->echoes.count; i++)
            TRY(VEC_PUSH(&exchange->arena, &exchange->scrubber.echoes, secret->echoes.at[i]));
        last_watched = rule->secret;
        if (rule->secret == last_sent || !secret->value || !egress_sends_secret(rule, asked))
            continue;
        TRY(VEC_PUSH(&exchange->arena, sent,
                     (struct secret_use){.secret = secret, .rule = rule->label}));
        last_sent = rule->secret;
    }
    return 0;
}

/* A reply that is compressed, or is a small part, could hold a secret where it cannot be found. */
static int ask_for_searchable_reply(struct exchange *exchange)
{
    struct flow *request = &exchange->request;

    flow_remove(request, "sec-websocket-extensions");
    flow_remove(request, "connect-accept-encoding");
    if (flow_get(request, "grpc-accept-encoding"))
        TRY(flow_set(request, "grpc-accept-encoding", "identity"));
    TRY(flow_set(request, "Accept-Encoding", "identity"));
    return range_widen(&exchange->range, request);
}

static int add_secrets(struct exchange *exchange, const struct egress_request *asked, bool always)
{
    secret_uses uses = {0};

    TRY(list_secrets(exchange, asked, &uses));
    if (!exchange_is_watched(exchange))
        return 0;
    TRY(ask_for_searchable_reply(exchange));
    exchange->head_cost = exchange->request.head_size;
    TRY(secrets_inject(&uses, &exchange->request, always, &exchange->scrubber.echoes));
    VEC_EACH (use, &uses)
        if (use->count > 0)
            report_allowed(exchange->gateway, EVENT_SECRET, "use", use->secret->name, use->rule);
    return 0;
}

/* Frameworks take these for the method or the path, in place of those that were judged. */
static void remove_overrides(struct exchange *exchange, const struct egress_request *asked)
{
    static const char *const names[] = {"x-http-method-override", "x-http-method",
                                        "x-method-override", "x-original-url", "x-rewrite-url"};

    if (egress_judges_paths(&exchange->gateway->egress, asked->name, asked->port))
        ARRAY_EACH (name, names)
            flow_remove(&exchange->request, *name);
}

/* Trailers come too late to be judged, and a cookie that the host set would be refused in turn. */
static void keep_out_credentials(struct exchange *exchange, const struct egress_request *asked)
{
    if (!egress_find_only(&exchange->gateway->egress, asked->name))
        return;
    exchange->request.drops_trailers = exchange->drops_cookies = true;
    exchange->request.trailers.count = 0;
}

static int send_on(struct exchange *exchange, const struct origin_server *dialled,
                   const struct egress_request *asked)
{
    struct name *name = dialled->route.name;

    if (!name && !(name = names_get(exchange->gateway, asked->name)))
        return fail(ENOSPC, "the gateway's limit of %d names is reached", GATEWAY_NAMES_MAX);
    exchange->server =
        (struct origin_server){.route = {.name = name,
                                         .to = {.port = asked->port, .protocol = BLY_TCP},
                                         .approval = exchange->asker.outcome},
                               .tls = asked->tls};
    remove_overrides(exchange, asked);
    keep_out_credentials(exchange, asked);
    TRY(add_secrets(exchange, asked, !dialled->route.name));
    report_allowed(exchange->gateway, EVENT_HTTP, "request", exchange->shown, exchange->rule);
    upstream_send(exchange);
    return 0;
}

void request_route(struct exchange *exchange, const struct origin_server *dialled)
{
    struct refusal refusal;
    struct ruling ruling;
    struct url *url = &exchange->url;
    int result = exchange->shown ? 0 : read_request(exchange, dialled, url);
    struct egress_request asked = {.name = url->name,
                                   .port = url_port(url),
                                   .tls = url->scheme == SCHEME_HTTPS,
                                   .method = exchange->request.method,
                                   .path = exchange->request.target};

    if (result == 0 && awaits_approval(exchange, &dialled->route, &asked))
        return;
    exchange->routed = true;
    if (result == 0)
        result = decide(exchange, &asked, &ruling);
    if (result == 0 && !judge(exchange, dialled, &asked, ruling, &refusal))
        exchange_refuse(exchange, &refusal);
    else if (result == 0)
        result = send_on(exchange, dialled, &asked);
    if (result < 0)
        exchange_reject(exchange, result);
}
