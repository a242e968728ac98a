/* Lists of sandboxes and snapshots: filtered, gathered from every replica, and cut into pages. */
#include <string.h>

#include "daemon/http/calls.h"
#include "daemon/http/replicas.h"
#include "daemon/http/shapes.h"

#define PAGE_MAX 100

struct paged_list {
    json_t *items;
    const char *time_key, *id_key; /* by which they are in order */
    size_t limit;
    bool ascends, has_more;
    unsigned unreached;
};

/* It is a page's token too. Times have a fixed width, so the order of the text is theirs. */
static const char *place_of(struct arena *arena, const struct paged_list *listing,
                            const json_t *item)
{
    return arena_printf(arena, "%s_%s", json_member(item, listing->time_key) ?: "",
                        json_member(item, listing->id_key) ?: "");
}

struct listed_item {
    const char *place;
    json_t *json;
};

static int compare_places(const void *left, const void *right)
{
    return strcmp(((const struct listed_item *)left)->place,
                  ((const struct listed_item *)right)->place);
}

/* What a replica that is down had is lost with it, so the rest is still the answer. */
static int gather(struct visit *visit, struct paged_list *listing)
{
    for (int index = 0; index < replicas_others(visit); index++) {
        struct replica_answer answer = {0};
        int replica = replica_after(visit, index), result = replica_ask(visit, replica, &answer);
        json_auto_t *items = answer.json;

        if (result == -NOT_RUNNING) {
            listing->unreached++;
            continue;
        }
        TRY(result);
        if (json_array_extend(listing->items, items) < 0)
            return fail(ENOTCONN, "replica %d: %s", replica, json_member(items, "message") ?: "");
        listing->has_more |= answer.has_more;
    }
    return 0;
}

static int respond_page(struct visit *visit, struct paged_list *listing)
{
    const char *after = json_member(visit->query, "nextToken") ?: "", *last = "", *fields = "";
    VEC(struct listed_item) sorted = {0};
    json_auto_t *page = json_array();

    TRY(gather(visit, listing));
    JSON_EACH (json, listing->items) {
        struct listed_item item = {place_of(visit->arena, listing, json), json};

        NEED(item.place);
        if (!*after ||
            (listing->ascends ? strcmp(item.place, after) : strcmp(after, item.place)) > 0)
            TRY(VEC_PUSH(visit->arena, &sorted, item));
    }
    if (sorted.count)
        qsort(sorted.at, sorted.count, sizeof(*sorted.at), compare_places);
    for (size_t i = 0; i < sorted.count && i < listing->limit; i++) {
        const struct listed_item *item = &sorted.at[listing->ascends ? i : sorted.count - 1 - i];

        NEED(json_array_append(page, item->json) == 0);
        last = item->place;
    }
    if (listing->has_more || sorted.count > listing->limit)
        NEED(fields = arena_printf(visit->arena, "X-Next-Token: %.*s\r\n",
                                   (int)strcspn(last, "\r\n"), last));
    if (listing->unreached)
        fields = arena_printf(visit->arena, "%sBailey-Replicas-Unreached: %u\r\n", fields,
                              listing->unreached);
    return respond_json(visit, 200, fields, json_incref(page));
}

static int read_paging(const struct visit *visit, struct paged_list *listing)
{
    const char *limit = json_member(visit->query, "limit"),
               *order = json_member(visit->query, "order");

    listing->limit = limit ? strtoul(limit, NULL, 10) : PAGE_MAX;
    listing->ascends = order && text_is(order, "asc");
    if (listing->limit < 1 || listing->limit > PAGE_MAX || (limit && limit[strspn(limit, DIGITS)]))
        return fail(EINVAL, "limit must be from 1 to %d", PAGE_MAX);
    return order && !text_has_word("asc desc", ' ', order) ? fail(EINVAL, "order is asc or desc")
                                                           : 0;
}

static bool is_wanted(const struct visit *visit, const char *parameter, const json_t *item,
                      const char *key)
{
    const char *wanted = json_member(visit->query, parameter);

    return !wanted || text_has_word(wanted, ',', json_member(item, key) ?: "");
}

static bool has_metadata(const json_t *sandbox, json_t *wanted)
{
    const char *key;
    json_t *value;

    json_object_foreach (wanted, key, value)
        if (!json_equal(value, json_object_get(json_object_get(sandbox, "metadata"), key)))
            return false;
    return true;
}

static int list_sandboxes(struct visit *visit, bool has_pages)
{
    const char *after = json_member(visit->query, "startedAfter");
    json_auto_t *items = json_array();
    json_auto_t *metadata = NULL;
    json_auto_t *answer = NULL;
    struct paged_list listing = {
        .items = items, .time_key = "startedAt", .id_key = "sandboxID", .limit = SIZE_MAX};

    if (has_pages)
        TRY(read_paging(visit, &listing));
    if (after && read_time(after) < 0)
        return fail(EINVAL, "startedAfter is not a time as RFC 3339 has it");
    /* The SDKs escape each name and value once more than a form needs. */
    TRY(http_read_query(json_member(visit->query, "metadata") ?: "", 2, &metadata));
    TRY(agent_call(visit, "List", json_object(), &answer));
    JSON_EACH (each, json_object_get(answer, "sandboxes")) {
        json_auto_t *sandbox = sandbox_to_json(visit, each);

        NEED(sandbox);
        if ((has_pages || !sandbox_is_paused(each)) && has_metadata(sandbox, metadata) &&
            is_wanted(visit, "state", sandbox, "state") &&
            is_wanted(visit, "template", sandbox, "templateID") &&
            read_time(json_member(each, "started")) >= read_time(after))
            NEED(json_array_append(items, sandbox) == 0);
    }
    return respond_page(visit, &listing);
}

int serve_list(struct visit *visit)
{
    return list_sandboxes(visit, true);
}

int serve_list_running(struct visit *visit)
{
    return list_sandboxes(visit, false);
}

int serve_list_snapshots(struct visit *visit)
{
    json_auto_t *items = json_array();
    json_auto_t *answer = NULL;
    struct paged_list listing = {.items = items, .time_key = "createdAt", .id_key = "snapshotID"};

    TRY(read_paging(visit, &listing));
    TRY(agent_call(visit, "ListSnapshots", json_object(), &answer));
    JSON_EACH (each, json_object_get(answer, "snapshots")) {
        json_auto_t *snapshot = snapshot_to_json(visit, each);

        NEED(snapshot);
        if (is_wanted(visit, "sandboxID", snapshot, "sandboxID") &&
            (is_wanted(visit, "name", each, "name") ||
             is_wanted(visit, "name", snapshot, "snapshotID")))
            NEED(json_array_append(items, snapshot) == 0);
    }
    return respond_page(visit, &listing);
}
