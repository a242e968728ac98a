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
#define LIFETIME_MAX (366ULL * 24 * 3600 * 1000)

/* Making the next sandbox would slow the short command that has just claimed one. */
#define REFILL_MILLISECONDS 4
#define YIELD_MILLISECONDS 50

struct waiter {
    TAILQ_ENTRY(waiter) siblings;
    int channel;
    uid_t uid;
    uint64_t since, idle_timeout, lifetime;
    unsigned attempts;
};

struct pool {
    TAILQ_ENTRY(pool) siblings;
    struct agent *agent;
    json_t *template;
    uid_t account; /* in whose cgroups its sandboxes are made */
    bool pinned;   /* --warm names it */
    bool cold;     /* it keeps no idle sandbox */
    bool stale;    /* its policy has changed */
    bool proven;   /* a sandbox has been made */
    size_t target, starting, warm, waiting;
    TAILQ_HEAD(, waiter) waiters;

    unsigned failures; /* in a row */
    int failure;
    char *why;
    uint64_t retry_at;
    waker *timer;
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

static void dismiss(struct pool *pool, struct waiter *waiter, int result)
{
    if (result < 0)
        packet_answer(waiter->channel, result, NULL, NULL, 0);
    TAILQ_REMOVE(&pool->waiters, waiter, siblings);
    pool->waiting--;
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
    metrics_of(&pool->agent->metrics, name_of(pool))->failed_starts++;
    /* Those that were started together count as one attempt. */
    if (now < pool->retry_at)
        return;
    if (pool->failures == 0 && !json_object_get(pool->template, "author"))
        print_line(stderr, "baileyd: policy %s: %s", name_of(pool), error_message());
    pool->retry_at = now + MIN((uint64_t)BACKOFF_FIRST << MIN(pool->failures, 16U), BACKOFF_MAX);
    pool->failures++;
    pool->target = pool->pinned ? pool->agent->settings.pool_min : 0;
    LIST_EACH (waiter, &pool->waiters)
        if (lasting || ++waiter->attempts == ATTEMPTS_MAX ||
            pool->retry_at - now > BACKOFF_WORTH_WAITING)
            dismiss(pool, waiter, repeat_failure(pool));
}

void pool_lose(struct pool *pool, enum phase phase)
{
    --*(phase == PHASE_WARM ? &pool->warm : &pool->starting);
    look_again(pool, REFILL_MILLISECONDS);
}

void pool_note_unused(struct pool *pool)
{
    pool->target -= pool->target > (pool->pinned ? pool->agent->settings.pool_min : 0);
}

static struct member *oldest_warm(const struct pool *pool)
{
    LIST_EACH (member, &pool->agent->members)
        if (member->pool == pool && member->phase == PHASE_WARM)
            return member;
    return NULL;
}

static void hand_over(struct pool *pool, struct member *member, struct waiter *waiter)
{
    json_t *claim =
        json_pack("{ss sI sI sI sb}", "op", "claim", "owner", (json_int_t)waiter->uid,
                  "idle_timeout_ms", (json_int_t)waiter->idle_timeout, "lifetime_ms",
                  (json_int_t)waiter->lifetime, "moves", member->account != pool->account);

    if (member_hand(member, claim, waiter->channel) < 0) {
        member_retire(member);
        return;
    }
    pool_lose(TAKE(member->pool), PHASE_WARM);
    event_del(member->deadline);
    member->phase = PHASE_CLAIMED;
    member->owned = true;
    member->owner = waiter->uid;
    member->since = waiter->since;
    JSON_EACH (event, member->recent)
        watchers_deliver(member, event);
    dismiss(pool, waiter, 0);
}

static bool has_hung_up(const struct waiter *waiter)
{
    return poll(&(struct pollfd){.fd = waiter->channel}, 1, 0) > 0;
}

static struct pool *find_pool(const struct agent *agent, const json_t *template, uid_t account)
{
    LIST_EACH (pool, &agent->pools)
        if (!pool->stale && pool->account == account && json_equal(pool->template, template))
            return pool;
    return NULL;
}

static struct member *find_warm(const struct pool *pool)
{
    const struct agent *agent = pool->agent;
    const struct pool *from = pool->warm > 0 || pool->account == agent->bounds.own_uid
                                  ? pool
                                  : find_pool(agent, pool->template, agent->bounds.own_uid);

    return from && from->warm > 0 ? oldest_warm(from) : NULL;
}

static void serve_waiters(struct pool *pool)
{
    struct member *member;

    for (struct waiter *waiter;
         (waiter = TAILQ_FIRST(&pool->waiters)) && (member = find_warm(pool));) {
        if (has_hung_up(waiter))
            dismiss(pool, waiter, 0);
        else
            hand_over(pool, member, waiter);
    }
}

static size_t idle_wanted(const struct pool *pool)
{
    if (pool->cold || pool->stale || pool->agent->stopping)
        return 0;
    /* The first sandbox shows whether this kind may wait. */
    return pool->proven ? pool->target : MIN(pool->target, pool->waiting == 0);
}

static void drop_surplus(struct pool *pool)
{
    while (pool->warm > (idle_wanted(pool) ? pool->agent->settings.pool_max : 0))
        member_retire(oldest_warm(pool));
}

void pool_note_ready(struct pool *pool, bool poolable)
{
    pool->starting--;
    pool->warm++;
    pool->failures = 0;
    pool->retry_at = 0;
    pool->proven = true;
    pool->cold |= !poolable;
    serve_waiters(pool);
    drop_surplus(pool);
    /* A caller of another pool may be waiting for the room that this one has taken. */
    pools_adjust(pool->agent);
}

/* Idle sandboxes of other pools give way to a caller who is waiting. */
static void make_room(const struct pool *pool)
{
    LIST_EACH (member, &pool->agent->members) {
        if (member->phase == PHASE_WARM && member->pool != pool) {
            member_retire(member);
            return;
        }
    }
}

static void pool_free(struct pool *pool)
{
    TAILQ_REMOVE(&pool->agent->pools, pool, siblings);
    waker_free(&pool->timer);
    json_decref(pool->template);
    free(pool->why);
    free(pool);
}

static void fill(struct pool *pool)
{
    struct agent *agent = pool->agent;
    size_t most = pool->failures ? 1 : STARTING_MAX;

    while (pool->starting < most &&
           pool->starting + pool->warm < pool->waiting + idle_wanted(pool)) {
        bool urgent = pool->starting < pool->waiting;

        if (!urgent && pools_waiting(agent, 0) > pool->waiting) {
            look_again(pool, YIELD_MILLISECONDS);
            return;
        }
        if (agent->member_count >= agent->settings.sandboxes_max) {
            if (urgent)
                make_room(pool);
            return;
        }
        int result = member_start(agent, pool, pool->template, pool->account);
        if (result < 0) {
            pool_note_failure(pool, result, false);
            look_again(pool, REFILL_MILLISECONDS);
            return;
        }
        pool->starting++;
    }
}

static int warm_up(struct agent *agent, const char *name);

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
    /* The operator may have mended the policy, and no caller comes to an agent that is not ready.
     */
    if (pool->pinned && pool->failures)
        warm_up(pool->agent, name_of(pool));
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

void pools_adjust(struct agent *agent)
{
    LIST_EACH (pool, &agent->pools)
        look_again(pool, pool->waiting ? 0 : REFILL_MILLISECONDS);
}

size_t pools_waiting(const struct agent *agent, uid_t uid)
{
    size_t count = 0;

    LIST_EACH (pool, &agent->pools) {
        /* What a caller began and then abandoned still counts against the quota. */
        if (pool->cold && !agent_trusts(agent, uid) && json_count(pool->template, "author") == uid)
            count += MAX(pool->waiting, pool->starting);
        else if (agent_trusts(agent, uid))
            count += pool->waiting;
        else
            LIST_EACH (waiter, &pool->waiters)
                count += waiter->uid == uid;
    }
    return count;
}

static int pool_for(struct agent *agent, json_t *template, uid_t account, struct pool **out)
{
    const json_t *author = json_object_get(template, "author");
    const char *name = json_member(template, "name");
    size_t others = 0;

    LIST_EACH (pool, &agent->pools) {
        const json_t *its_author = json_object_get(pool->template, "author");

        if (!author && !its_author && !pool->stale && text_is(name_of(pool), name) &&
            !json_equal(pool->template, template)) {
            pool->stale = true;
            pool->pinned = false;
            look_again(pool, 0);
        }
        others += author && json_equal(author, its_author) && !pool->cold;
    }
    if ((*out = find_pool(agent, template, account)))
        return 0;
    SCOPED_FREE struct pool *pool = malloc(sizeof(*pool));
    NEED(pool);
    *pool = (struct pool){.agent = agent,
                          .account = account,
                          .pinned = !author && account == agent->bounds.own_uid &&
                                    text_has_word(agent->settings.warm, ',', name),
                          .cold = others >= POOLS_PER_AUTHOR};
    NEED(pool->timer = evtimer_new(agent->loop, adjust, pool));
    pool->template = json_incref(template);
    pool->target = pool->pinned ? agent->settings.pool_min : 0;
    TAILQ_INIT(&pool->waiters);
    TAILQ_INSERT_TAIL(&agent->pools, pool, siblings);
    look_again(pool, 0);
    *out = TAKE(pool);
    return 0;
}

static int read_time(const struct agent *agent, uid_t uid, const json_t *request, const char *key,
                     uint64_t usual, uint64_t *out)
{
    uint64_t most = agent_trusts(agent, uid) ? LIFETIME_MAX : usual;

    *out = json_count(request, key) ?: usual;
    return *out > most ? fail(EPERM, "%s may be %llu at most", key, (unsigned long long)most) : 0;
}

int pool_claim(struct agent *agent, uid_t uid, const json_t *request, int *channel)
{
    const struct settings *settings = &agent->settings;
    struct waiter asked = {.uid = uid, .since = clock_microseconds()};
    json_auto_t *template = NULL;
    struct pool *pool;

    TRY(read_time(agent, uid, request, "idle_timeout_ms", settings->idle_timeout,
                  &asked.idle_timeout));
    TRY(read_time(agent, uid, request, "lifetime_ms", settings->lifetime, &asked.lifetime));
    TRY(catalog_template(agent, uid, json_object_get(request, "policy"), &template));
    /* After an edit, a pool that --warm names starts again whoever asks. */
    if (!json_object_get(template, "author") &&
        text_has_word(settings->warm, ',', json_member(template, "name")))
        TRY(pool_for(agent, template, agent->bounds.own_uid, &pool));
    TRY(pool_for(agent, template, agent_account(agent, uid), &pool));
    bool was_empty = pool->warm == 0;
    if (was_empty && pool->retry_at > clock_milliseconds() + BACKOFF_WORTH_WAITING)
        return fail_within(repeat_failure(pool), "after %u failures, the next try has to wait",
                           pool->failures);
    struct waiter *waiter = malloc(sizeof(*waiter));
    NEED(waiter);
    *waiter = asked;
    waiter->channel = fd_take(channel);
    TAILQ_INSERT_TAIL(&pool->waiters, waiter, siblings);
    pool->waiting++;
    serve_waiters(pool);

    struct policy_counts *counts = metrics_of(&agent->metrics, name_of(pool));
    ++*(pool->waiting ? &counts->misses : &counts->hits);
    if (was_empty)
        pool->target += pool->target < settings->pool_max && !pool->failures;
    look_again(pool, pool->waiting ? 0 : REFILL_MILLISECONDS);
    return 0;
}

static int warm_up(struct agent *agent, const char *name)
{
    json_auto_t *wanted = json_pack("{ss}", "name", name);
    json_auto_t *template = NULL;
    struct pool *pool;

    if (!wanted)
        return fail(EILSEQ, "the name is not UTF-8");
    TRY(catalog_template(agent, 0, wanted, &template));
    return pool_for(agent, template, agent->bounds.own_uid, &pool);
}

int pools_warm(struct agent *agent)
{
    char *cursor = arena_strdup(agent->arena, agent->settings.warm);

    NEED(cursor);
    for (const char *name; (name = strsep(&cursor, ","));) {
        int result = *name ? warm_up(agent, name) : 0;

        if (result < 0)
            return fail_within(result, "--warm %s", name);
    }
    return 0;
}

int pools_check_ready(const struct agent *agent)
{
    LIST_EACH (pool, &agent->pools) {
        if (pool->pinned && pool->failures)
            return fail_within(repeat_failure(pool), "policy %s", name_of(pool));
        if (pool->pinned && !pool->proven && pool->target)
            return fail(EAGAIN, "the first sandbox of policy %s is being made", name_of(pool));
    }
    return 0;
}
