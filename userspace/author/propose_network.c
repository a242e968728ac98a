/* Hosts and addresses are proposed one by one. Only a request's path is ever made wider. */
#include "author/proposer.h"
#include "base/path.h"
#include "base/text.h"
#include "synthetic.h"

#define REQUESTS_MAX 4 /* rules for one method and host, before they are joined */

/* A proposed method rule, split before its path. */
struct request_rule {
    const char *start; /* "GET https://example.com" */
    const char *path;
};

struct network_proposal {
    struct proposer *proposer;
    strings hosts;    /* as events name them */
    strings opened;   /* those that get method rules */
    strings metadata; /* names that led there */
    VEC(struct request_rule) requests;
};

static const char *url_in(const char *target)
{
    const char *space = strchr(target, ' ');

    return space ? space + 1 : target;
}

static bool is_metadata_name(const struct network_proposal *network, const char *name)
{
    return strings_have(&network->metadata, name) ||
           text_has_word("metadata metadata.google.internal metadata.goog instance-data "
                         "instance-data.ec2.internal metadata.tencentyun.com",
                         ' ', name);
}

static int push_once(struct arena *arena, strings *list, const char *text)
{
    NEED(text);
    if (list->count == POLICY_RULES_MAX)
        return fail(E2BIG, "more than %d destinations were used; learn from less",
                    POLICY_RULES_MAX);
    return strings_have(list, text) ? 0 : VEC_PUSH(arena, list, text);
}

static int take_address(struct network_proposal *network, const char *target)
{
    struct bly_destination to;

    if (destination_parse(target, &to) < 0)
        return proposer_omit(network->proposer, OMIT_UNFIT, target);
    if (bly_is_metadata(&to.address) || bly_is_link_local(&to.address))
        return proposer_omit(network->proposer, OMIT_METADATA, target);
    if (bly_synthetic_place(&to.address) < BLY_SYNTHETIC_COUNT)
        return 0;
    if (bly_is_loopback(&to.address))
        return proposer_omit(network->proposer, OMIT_BARRED, target);
    return push_once(network->proposer->arena, &network->hosts, target);
}

/* Returns 1 for a name that may be proposed. */
static int read_name(struct network_proposal *network, const struct use *use, struct url *url)
{
    struct proposer *proposer = network->proposer;

    if (url_parse(url_in(use->target), url) < 0 || url->wildcard || !url_port(url))
        return proposer_omit(proposer, OMIT_UNFIT, use->target);
    if (is_metadata_name(network, url->name))
        return proposer_omit(proposer, OMIT_METADATA, use->target);
    if (text_is(url->name, HOST_LOOPBACK_NAME) && use->kind == USE_CONNECT)
        return proposer_omit(proposer, OMIT_BARRED, use->target);
    return !text_is(url->name, HOST_FORWARDER_NAME);
}

static int take_destination(struct network_proposal *network, const struct use *use)
{
    struct url url;

    if (!host_rule_is(use->target))
        return take_address(network, use->target);
    int result = read_name(network, use, &url);
    if (result <= 0 || (use->kind == USE_REACHED && strings_have(&network->opened, use->target)))
        return result;
    if (*url.path || url.scheme > SCHEME_UDP || url_in(use->target) != use->target)
        return proposer_omit(network->proposer, OMIT_UNFIT, use->target);
    return push_once(network->proposer->arena, &network->hosts, use->target);
}

static const char *general_path(struct arena *arena, const char *path)
{
    char *made = arena_alloc(arena, strlen(path) + 2, 1), *end = made;

    for (size_t length; made && *path == '/'; path += length) {
        length = strcspn(++path, "/");
        *end++ = '/';
        if (name_is_temporary(path, length) || memchr(path, '*', length))
            *end++ = '*';
        else
            end = mempcpy(end, path, length);
    }
    return made && !*made ? "/" : made;
}

static int take_request(struct network_proposal *network, const struct use *use)
{
    struct arena *arena = network->proposer->arena;
    struct url url;
    int result = read_name(network, use, &url);

    if (result <= 0)
        return result;
    const char *host = arena_printf(arena, "%s:%u", url.name, url_port(&url));
    struct request_rule made = {arena_strndup(arena, use->target, url.path - use->target),
                                general_path(arena, url.path)};
    NEED(host && made.start && made.path);
    if (observations_has(network->proposer->observations, USE_CONNECT, host))
        return 0;
    if (url_in(use->target) == use->target || *use->target == '*')
        return proposer_omit(network->proposer, OMIT_UNFIT, use->target);
    TRY(push_once(arena, &network->opened, host));
    return VEC_PUSH(arena, &network->requests, made);
}

static int compare_requests(const void *left, const void *right)
{
    const struct request_rule *a = left, *b = right;

    return strcmp(a->start, b->start) ?: strcmp(a->path, b->path);
}

static int add_request_group(struct proposer *proposer, const struct request_rule *first,
                             size_t count)
{
    const char *folder = first->path;
    strings paths = {0};

    for (size_t i = 0; i < count; i++) {
        if (paths.count <= REQUESTS_MAX)
            TRY(push_once(proposer->arena, &paths, first[i].path));
        while (!path_within(first[i].path, folder))
            NEED(folder = path_parent(proposer->arena, folder));
    }
    if (paths.count > REQUESTS_MAX)
        return proposer_add(proposer, RULE_NET_ALLOW,
                            arena_printf(proposer->arena, "%s%s%s**", first->start, folder,
                                         text_ends_with(folder, "/") ? "" : "/"));
    VEC_EACH (path, &paths)
        TRY(proposer_add(proposer, RULE_NET_ALLOW,
                         arena_printf(proposer->arena, "%s%s", first->start, *path)));
    return 0;
}

static int add_requests(struct network_proposal *network)
{
    struct request_rule *all = network->requests.at;
    size_t count = network->requests.count;

    if (count)
        qsort(all, count, sizeof(*all), compare_requests);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && text_is(all[end].start, all[first].start))
            end++;
        TRY(add_request_group(network->proposer, all + first, end - first));
    }
    return 0;
}

static bool is_reached(const struct network_proposal *network, const char *name)
{
    const strings *lists[] = {&network->hosts, &network->opened};

    ARRAY_EACH (list, lists)
        VEC_EACH (host, *list)
            if (text_after(text_after(text_after(*host, "udp://") ?: *host, name) ?: "", ":"))
                return true;
    return false;
}

static int take_uses(struct network_proposal *network)
{
    struct proposer *proposer = network->proposer;
    const struct observations *observations = proposer->observations;
    struct url url;

    VEC_EACH (use, &observations->uses)
        if (use->kind == USE_METADATA && url_parse(url_in(use->target), &url) == 0)
            TRY(push_once(proposer->arena, &network->metadata,
                          arena_strdup(proposer->arena, url.name)));
    VEC_EACH (use, &observations->uses)
        if (use->kind == USE_REQUEST)
            TRY(take_request(network, use));
    VEC_EACH (use, &observations->uses)
        if (use->kind == USE_CONNECT || use->kind == USE_REACHED)
            TRY(take_destination(network, use));
    VEC_EACH (use, &observations->uses)
        if (use->kind == USE_LOOKUP && !is_reached(network, use->target) &&
            !is_metadata_name(network, use->target))
            TRY(proposer_omit(proposer, OMIT_UNREACHED, use->target));
    return 0;
}

int propose_network(struct proposer *proposer)
{
    struct network_proposal network = {.proposer = proposer};

    TRY(take_uses(&network));
    strings_sort(&network.hosts);
    VEC_EACH (host, &network.hosts)
        TRY(proposer_add(proposer, RULE_NET_ALLOW, *host));
    /* Without the list, a container could reach anything. */
    policy_note_list(proposer->policy, RULE_NET_ALLOW);
    return add_requests(&network);
}
