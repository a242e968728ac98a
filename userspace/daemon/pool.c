#include "daemon/pool.h"

#include <poll.h>
#include <sys/param.h>

#include "base/fd.h"
#include "base/text.h"
#include "daemon/catalog.h"
#include "daemon/watch.h"

#define STARTING_MAX 8
#define POOLS_PER_AUTHOR 4
#define ATTEMPTS_MAX 3
#define BACKOFF_FIRST 100
#define BACKOFF_MAX 30000
#define BACKOFF_WORTH_WAITING 2000

#define REST_MILLISECONDS 4
#define YIELD_MILLISECONDS 50

struct waiting_claim {
    TAILQ_ENTRY(waiting_claim) siblings;
    int channel;
    struct principal principal;
    uint64_t since, idle_timeout, lifetime;
    json_t *settings; /* the members of its request that go on to the supervisor */
    unsigned attempts;
};

struct pool {
    TAILQ_ENTRY(pool) siblings;
    struct manager *manager;
    json_t *template;
    uid_t account;     /* in whose cgroups its sandboxes are made */
    bool pinned;       /* --warm names it */
    bool cold;         /* it keeps no idle sandbox */
    bool stale;        /* its policy has changed */
    bool proven;       /* a sandbox has been made */
    uint64_t quickest; /* milliseconds in which one was made */
    size_t target, starting, warm, waiting;
    TAILQ_HEAD(, waiting_claim) waiters;

    unsigned failures; /* in a row */
    int failure;
    char *why;
    uint64_t retry_at;
    loop_event *timer;
};

static const char *name_of(const struct pool *pool)
{
    return json_member(pool->template, "name");
}

static void look_again(struct pool *pool, uint64_t milliseconds)
{
    if (milliseconds == 0 || !evtimer_pending(pool->timer, NULL))
        timer_set(pool->timer, milliseconds);
}

/*
 * Making the next sandbox would slow the short command that has just claimed one. Where making one
 * is slow, so are commands.
 */
static uint64_t rest_of(const struct pool *pool)
{
    return MIN(MAX(pool->quickest / 4, REST_MILLISECONDS), YIELD_MILLISECONDS);
}

static void make_stale(struct pool *pool)
{
    pool->stale = true;
    pool->pinned = false;
    look_again(pool, 0);
}

static void dismiss(struct pool *pool, struct waiting_claim *waiter, int result)
{
    if (result < 0)
        message_answer(waiter->channel, result, NULL, NULL, 0);
    TAILQ_REMOVE(&pool->waiters, waiter, siblings);
    pool->waiting--;
    json_decref(waiter->settings);
    fd_close(&waiter->channel);
    free(waiter);
}

static int repeat_failure(const struct pool *pool)
{
    return fail(-pool->failure, "%s", pool->why ?: "a sandbox could not be made");
}

void pool_note_failure(struct pool *pool, int result, bool lasting)
{
    uint64_t now = clock_milliseconds();

    free(pool->why);
    pool->why = strdup(error_message());
    pool->failure = result;
    metrics_of(&pool->manager->metrics, name_of(pool))->failed_starts++;
    /* Those that were started together count as one attempt. */
    if (now < pool->retry_at)
        return;
    if (pool->failures == 0 && !json_object_get(pool->template, "author"))
        print_line(stderr, "baileyd: policy %s: %s", name_of(pool), error_message());
    pool->retry_at = now + MIN((uint64_t)BACKOFF_FIRST << MIN(pool->failures, 16U), BACKOFF_MAX);
    pool->failures++;
    pool->target = pool->pinned ? pool->manager->settings.pool_min : 0;
    LIST_EACH (waiter, &pool->waiters)
        if (lasting || ++waiter->attempts == ATTEMPTS_MAX ||
            pool->retry_at - now > BACKOFF_WORTH_WAITING)
            dismiss(pool, waiter, repeat_failure(pool));
}

void pool_lose(struct pool *pool, enum phase phase)
{
    --*(phase == PHASE_WARM ? &pool->warm : &pool->starting);
    look_again(pool, rest_of(pool));
}

void pool_note_unused(struct pool *pool)
{
    pool->target -= pool->target > (pool->pinned ? pool->manager->settings.pool_min : 0);
}

static struct sandbox_entry *oldest_warm(const struct pool *pool)
{
    LIST_EACH (entry, &pool->manager->entries)
        if (entry->pool == pool && entry->phase == PHASE_WARM)
            return entry;
    return NULL;
}

static void hand_over(struct pool *pool, struct sandbox_entry *entry, struct waiting_claim *waiter)
{
    json_t *claim = json_pack(
        "{ss sI sI sI sI sb}", "op", "claim", "account", (json_int_t)pool->account, "owner",
        (json_int_t)waiter->principal.name, "idle_timeout_ms", (json_int_t)waiter->idle_timeout,
        "lifetime_ms", (json_int_t)waiter->lifetime, "moves", entry->account != pool->account);

    if (json_object_update(claim, waiter->settings) < 0)
        json_decref(TAKE(claim));
    if (entry_hand(entry, &waiter->principal, claim, waiter->channel) < 0) {
        entry_retire(entry);
        return;
    }
    pool_lose(TAKE(entry->pool), PHASE_WARM);
    event_del(entry->deadline);
    entry->phase = PHASE_CLAIMED;
    entry->owned = true;
    entry->owner = waiter->principal.name;
    entry->since = waiter->since;
    JSON_EACH (event, entry->recent)
        watchers_deliver(entry, event);
    dismiss(pool, waiter, 0);
}

static bool has_hung_up(const struct waiting_claim *waiter)
{
    return poll(&(struct pollfd){.fd = waiter->channel}, 1, 0) > 0;
}

static struct pool *find_pool(const struct manager *manager, const json_t *template, uid_t account)
{
    LIST_EACH (pool, &manager->pools)
        if (!pool->stale && pool->account == account && json_equal(pool->template, template))
            return pool;
    return NULL;
}

static struct sandbox_entry *find_warm(const struct pool *pool)
{
    const struct manager *manager = pool->manager;
    const struct pool *from = pool->warm > 0 || pool->account == manager->bounds.own_uid
                                  ? pool
                                  : find_pool(manager, pool->template, manager->bounds.own_uid);

    return from && from->warm > 0 ? oldest_warm(from) : NULL;
}

static void serve_waiters(struct pool *pool)
{
    struct sandbox_entry *entry;

    for (struct waiting_claim *waiter;
         (waiter = TAILQ_FIRST(&pool->waiters)) && (entry = find_warm(pool));) {
        if (has_hung_up(waiter))
            dismiss(pool, waiter, 0);
        else
            hand_over(pool, entry, waiter);
    }
}

static size_t idle_wanted(const struct pool *pool)
{
    if (pool->cold || pool->stale || pool->manager->stopping)
        return 0;
    /* The first sandbox shows whether this kind may wait. */
    return pool->proven ? pool->target : MIN(pool->target, pool->waiting == 0);
}

static void drop_surplus(struct pool *pool)
{
    while (pool->warm > (idle_wanted(pool) ? pool->manager->settings.pool_max : 0))
        entry_retire(oldest_warm(pool));
}

void pool_note_ready(struct pool *pool, bool poolable, uint64_t milliseconds)
{
    pool->quickest = pool->proven ? MIN(pool->quickest, milliseconds) : milliseconds;
    pool->starting--;
    pool->warm++;
    pool->failures = 0;
    pool->retry_at = 0;
    pool->proven = true;
    pool->cold |= !poolable;
    serve_waiters(pool);
    drop_surplus(pool);
    /* A caller of another pool may be waiting for the room that this one has taken. */
    pools_adjust(pool->manager);
}

/* Idle sandboxes of other pools give way to a caller who is waiting. */
static void make_room(const struct pool *pool)
{
    LIST_EACH (entry, &pool->manager->entries) {
        if (entry->phase == PHASE_WARM && entry->pool != pool) {
            entry_retire(entry);
            return;
        }
    }
}

static void pool_free(struct pool *pool)
{
    TAILQ_REMOVE(&pool->manager->pools, pool, siblings);
    loop_event_free(&pool->timer);
    json_decref(pool->template);
    free(pool->why);
    free(pool);
}

static void fill(struct pool *pool)
{
    struct manager *manager = pool->manager;
    size_t most = pool->failures ? 1 : STARTING_MAX;

    while (pool->starting < most &&
           pool->starting + pool->warm < pool->waiting + idle_wanted(pool)) {
        bool urgent = pool->starting < pool->waiting;

        if (!urgent && pools_waiting(manager, MANAGER_ITSELF(manager)) > pool->waiting) {
            look_again(pool, YIELD_MILLISECONDS);
            return;
        }
        if (manager->entry_count >= manager->settings.sandboxes_max) {
            if (urgent)
                make_room(pool);
            return;
        }
        int result = entry_start(manager, pool, pool->template, pool->account);
        if (result < 0) {
            pool_note_failure(pool, result, false);
            look_again(pool, REST_MILLISECONDS);
            return;
        }
        pool->starting++;
    }
}

static int warm_up(struct manager *manager, const char *name);

CALLBACK(adjust)
{
    struct pool *pool = context;
    uint64_t now = clock_milliseconds();

    LIST_EACH (waiter, &pool->waiters)
        if (has_hung_up(waiter))
            dismiss(pool, waiter, 0);
    drop_surplus(pool);
    if (now < pool->retry_at) {
        timer_set(pool->timer, pool->retry_at - now);
        return;
    }
    /*
     * The operator may have mended the policy, and no caller comes to an agent that is not ready.
     */
    if (pool->pinned && pool->failures)
        warm_up(pool->manager, name_of(pool));
    fill(pool);
    if (pool->starting + pool->warm + pool->waiting + idle_wanted(pool) > 0 || pool->pinned)
        return;
    /* Its record of failures is kept for a while, so that the next claim backs off too. */
    if (pool->failures && now < pool->retry_at + BACKOFF_MAX &&
        !json_object_get(pool->template, "author"))
        timer_set(pool->timer, BACKOFF_MAX);
    else
        pool_free(pool);
}

void pools_adjust(struct manager *manager)
{
    LIST_EACH (pool, &manager->pools)
        look_again(pool, pool->waiting ? 0 : rest_of(pool));
}

void pools_forget_snapshot(struct manager *manager, uid_t owner, const char *name)
{
    LIST_EACH (pool, &manager->pools) {
        const json_t *snapshot = json_object_get(pool->template, "snapshot");

        if (json_count(snapshot, "owner") == owner &&
            text_is(json_member(snapshot, "name") ?: "", name))
            make_stale(pool);
    }
}

size_t pools_waiting(const struct manager *manager, const struct principal *principal)
{
    size_t count = 0;

    LIST_EACH (pool, &manager->pools) {
        /* What a caller began and then abandoned still counts against the quota. */
        if (pool->cold && !principal->trusted &&
            json_count(pool->template, "author") == principal->name)
            count += MAX(pool->waiting, pool->starting);
        else if (principal->trusted)
            count += pool->waiting;
        else
            LIST_EACH (waiter, &pool->waiters)
                count += waiter->principal.name == principal->name;
    }
    return count;
}

static int pool_for(struct manager *manager, json_t *template, uid_t account, struct pool **out)
{
    const json_t *author = json_object_get(template, "author");
    const char *name = json_member(template, "name");
    size_t others = 0;

    LIST_EACH (pool, &manager->pools) {
        const json_t *its_author = json_object_get(pool->template, "author");

        if (!author && !its_author && !pool->stale && text_is(name_of(pool), name) &&
            !json_equal(pool->template, template))
            make_stale(pool);
        others += author && json_equal(author, its_author) && !pool->cold;
    }
    if ((*out = find_pool(manager, template, account)))
        return 0;
    SCOPED_FREE struct pool *pool = malloc(sizeof(*pool));
    NEED(pool);
    *pool = (struct pool){.manager = manager,
                          .account = account,
                          .pinned = !author && account == manager->bounds.own_uid &&
                                    text_has_word(manager->settings.warm, ',', name),
                          .cold = others >= POOLS_PER_AUTHOR || json_flag(template, "cold")};
    NEED(pool->timer = evtimer_new(manager->loop, adjust, pool));
    pool->template = json_incref(template);
    pool->target = pool->pinned ? manager->settings.pool_min : 0;
    TAILQ_INIT(&pool->waiters);
    TAILQ_INSERT_TAIL(&manager->pools, pool, siblings);
    look_again(pool, 0);
    *out = TAKE(pool);
    return 0;
}

static int read_time(const struct principal *principal, const json_t *request, const char *key,
                     uint64_t usual, uint64_t *out)
{
    uint64_t most = principal->trusted ? LIFETIME_MAX : usual;

    *out = json_count(request, key) ?: usual;
    return *out > most ? fail(EPERM, "%s may be %llu at most", key, (unsigned long long)most) : 0;
}

static int check_room(const struct manager *manager, const struct principal *principal)
{
    const struct settings *settings = &manager->settings;
    size_t own = pools_waiting(manager, principal),
           all = pools_waiting(manager, MANAGER_ITSELF(manager));

    LIST_EACH (entry, &manager->entries) {
        own += entry->phase == PHASE_CLAIMED && entry->owner == principal->name;
        all += entry->phase == PHASE_CLAIMED;
    }
    if (manager->drain_until)
        return fail(EDQUOT, "the agent is draining, and makes no more sandboxes");
    if (own >= principal->quota)
        return fail(EDQUOT, "your quota of %zu sandboxes is used up; remove one with bailey rm",
                    (size_t)principal->quota);
    if (all >= settings->sandboxes_max)
        return fail(EDQUOT, "the agent has its limit of %zu sandboxes",
                    (size_t)settings->sandboxes_max);
    return 0;
}

int pools_check_room(struct manager *manager, const struct principal *principal)
{
    if (check_room(manager, principal) == 0)
        return 0;
    entries_catch_up(manager, principal);
    return check_room(manager, principal);
}

int pool_claim(struct manager *manager, const struct principal *principal, const json_t *request,
               json_t *template, int *channel)
{
    const struct settings *settings = &manager->settings;
    struct waiting_claim asked = {.principal = *principal, .since = clock_microseconds()};
    json_auto_t *passed_on =
        json_pack("{sO* sO* sO* sO*}", "labels", json_object_get(request, "labels"), "publish",
                  json_object_get(request, "publish"), "env", json_object_get(request, "env"),
                  "lent", json_object_get(request, "lent"));
    struct pool *pool;

    NEED(passed_on);
    /* In E2B's protocol a sandbox stays for as long as its caller says, used or not. */
    TRY(read_time(principal, request, "idle_timeout_ms",
                  *principal->key_hash ? settings->lifetime : settings->idle_timeout,
                  &asked.idle_timeout));
    TRY(read_time(principal, request, "lifetime_ms", settings->lifetime, &asked.lifetime));
    /* After an edit, a pool that --warm names starts again whoever asks. */
    if (!json_object_get(template, "author") &&
        text_has_word(settings->warm, ',', json_member(template, "name")))
        TRY(pool_for(manager, template, manager->bounds.own_uid, &pool));
    TRY(pool_for(manager, template, principal->account, &pool));
    bool was_empty = pool->warm == 0;
    if (was_empty && pool->retry_at > clock_milliseconds() + BACKOFF_WORTH_WAITING)
        return fail_within(repeat_failure(pool), "after %u failures, the next try has to wait",
                           pool->failures);
    struct waiting_claim *waiter = malloc(sizeof(*waiter));
    NEED(waiter);
    *waiter = asked;
    waiter->settings = json_incref(passed_on);
    waiter->channel = fd_take(channel);
    TAILQ_INSERT_TAIL(&pool->waiters, waiter, siblings);
    pool->waiting++;
    serve_waiters(pool);

    struct policy_counts *counts = metrics_of(&manager->metrics, name_of(pool));
    ++*(pool->waiting ? &counts->misses : &counts->hits);
    if (was_empty)
        pool->target += pool->target < settings->pool_max && !pool->failures;
    look_again(pool, pool->waiting ? 0 : rest_of(pool));
    return 0;
}

static int warm_up(struct manager *manager, const char *name)
{
    json_auto_t *wanted = json_pack("{ss}", "name", name);
    json_auto_t *template = NULL;
    struct pool *pool;

    if (!wanted)
        return fail(EILSEQ, "the name is not UTF-8");
    TRY(catalog_template(manager, MANAGER_ITSELF(manager), wanted, &template));
    TRY(catalog_pin(manager, MANAGER_ITSELF(manager), template));
    return pool_for(manager, template, manager->bounds.own_uid, &pool);
}

int pools_warm(struct manager *manager)
{
    char *cursor = arena_strdup(manager->arena, manager->settings.warm);

    NEED(cursor);
    for (const char *name; (name = strsep(&cursor, ","));) {
        int result = *name ? warm_up(manager, name) : 0;

        if (result < 0)
            return fail_within(result, "--warm %s", name);
    }
    return 0;
}

int pools_check_ready(const struct manager *manager)
{
    LIST_EACH (pool, &manager->pools) {
        if (pool->pinned && pool->failures)
            return fail_within(repeat_failure(pool), "policy %s", name_of(pool));
        if (pool->pinned && !pool->proven && pool->target)
            return fail(EAGAIN, "the first sandbox of policy %s is being made", name_of(pool));
    }
    return 0;
}
