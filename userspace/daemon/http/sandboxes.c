/* The calls on one sandbox as a whole. */
#include <sys/param.h>
#include <sys/random.h>

#include "base/clock.h"
#include "base/event.h"
#include "daemon/http/calls.h"
#include "daemon/http/replicas.h"
#include "daemon/http/shapes.h"

#define SAMPLE_MILLISECONDS 100
#define MARGIN_MILLISECONDS 1000 /* for the time that a call takes to arrive */

int serve_sandbox(struct visit *visit)
{
    json_t *sandbox;

    TRY(agent_describe(visit));
    TRY(sandbox_with_tokens(visit, visit->sandbox, &sandbox));
    return respond_json(visit, 200, "", sandbox);
}

int serve_kill(struct visit *visit)
{
    return agent_ask(visit, "Remove", json_object(), NULL) ?: respond_empty(visit);
}

/* The milliseconds from now to that time of the sandbox, which has been described. */
static int64_t until(const struct visit *visit, const char *key)
{
    return (read_time(json_member(visit->sandbox, key)) - time_now()) / 1000;
}

/* What is left of the agent's --lifetime. */
static int64_t longest_stay(const struct visit *visit)
{
    return MAX(until(visit, "started") + (int64_t)visit->config->lifetime - MARGIN_MILLISECONDS, 1);
}

static int set_lifetime(struct visit *visit, int64_t milliseconds)
{
    json_t *sandbox;

    TRY(agent_ask(visit, "Update", json_pack("{sI}", "lifetime_ms", (json_int_t)milliseconds),
                  &sandbox));
    json_decref(visit->sandbox);
    visit->sandbox = sandbox;
    return 0;
}

int serve_timeout(struct visit *visit)
{
    uint64_t lifetime;

    if (!json_object_get(visit->body, "timeout"))
        return fail(EINVAL, "the body needs a timeout");
    TRY(read_seconds(visit, "timeout", 0, &lifetime));
    return set_lifetime(visit, (int64_t)lifetime) ?: respond_empty(visit);
}

/* It makes the sandbox's stay no shorter, unless that is `anew`. */
static int extend(struct visit *visit, const char *key, bool anew)
{
    uint64_t lifetime;

    TRY(read_seconds(visit, key, DEFAULT_TIMEOUT_SECONDS, &lifetime));
    int64_t wanted = MIN((int64_t)lifetime, longest_stay(visit));
    return anew || wanted > until(visit, "expires") ? set_lifetime(visit, wanted) : 0;
}

int serve_refresh(struct visit *visit)
{
    return agent_describe(visit) ?: extend(visit, "duration", false) ?: respond_empty(visit);
}

static int refuse_reboot(const struct visit *visit)
{
    if (json_is_false(json_object_get(visit->body, "memory")))
        return NOT_IMPLEMENTED("dropping a sandbox's memory; take a snapshot, and start from that");
    return refuse_others(visit->body, "timeout memory");
}

/* A paused sandbox waits for as long as the agent lets any live. */
int serve_pause(struct visit *visit)
{
    TRY(refuse_reboot(visit) ?: agent_describe(visit));
    if (sandbox_is_paused(visit->sandbox))
        return fail(EEXIST, "the sandbox is paused already");
    TRY(agent_ask(visit, "Pause", json_object(), NULL));
    return set_lifetime(visit, longest_stay(visit)) ?: respond_empty(visit);
}

static int resume(struct visit *visit, bool must_be_paused)
{
    json_t *sandbox;

    TRY(refuse_reboot(visit) ?: read_seconds(visit, "timeout", 0, &(uint64_t){0}));
    TRY(agent_describe(visit));
    bool was_paused = sandbox_is_paused(visit->sandbox);
    if (must_be_paused && !was_paused)
        return fail(EEXIST, "the sandbox is running already");
    if (was_paused)
        TRY(agent_ask(visit, "Resume", json_object(), NULL));
    TRY(extend(visit, "timeout", was_paused)
            ?: sandbox_with_tokens(visit, visit->sandbox, &sandbox));
    return respond_json(visit, was_paused ? 201 : 200, "", sandbox);
}

int serve_resume(struct visit *visit)
{
    return resume(visit, true);
}

int serve_connect(struct visit *visit)
{
    return resume(visit, false);
}

/* No history is kept, so the one sample is taken now, if that is in the range asked for. */
int serve_metrics(struct visit *visit)
{
    const char *start = json_member(visit->query, "start"), *end = json_member(visit->query, "end");
    json_int_t now = time_now() / 1000000;
    json_auto_t *before = NULL;
    json_auto_t *after = NULL;

    TRY(agent_describe(visit));
    if ((start && strtoll(start, NULL, 10) > now + 1) || (end && strtoll(end, NULL, 10) < now - 1))
        return NOT_IMPLEMENTED("metrics of any time but the present");
    json_auto_t *sandbox = sandbox_to_json(visit, visit->sandbox);
    uint64_t began = clock_microseconds(), cpus = json_count(sandbox, "cpuCount");
    NEED(sandbox);
    TRY(agent_ask(visit, "GetUsage", json_object(), &before));
    poll(NULL, 0, SAMPLE_MILLISECONDS);
    TRY(agent_ask(visit, "GetUsage", json_object(), &after));
    double used =
        (double)(json_count(after, "cpu_microseconds") - json_count(before, "cpu_microseconds"));
    return respond_json(visit, 200, "",
                        json_pack("[{so sI sI sf sI sI sI sI sI}]", "timestamp",
                                  json_time((struct timespec){now, 0}), "timestampUnix", now,
                                  "cpuCount", (json_int_t)cpus, "cpuUsedPct",
                                  100 * used / (double)((clock_microseconds() - began) * cpus),
                                  "memUsed", (json_int_t)json_count(after, "memory"), "memCache",
                                  (json_int_t)json_count(after, "cache"), "memTotal",
                                  (json_int_t)json_count(visit->sandbox, "memory"), "diskUsed",
                                  (json_int_t)json_count(after, "disk"), "diskTotal",
                                  (json_int_t)json_count(visit->sandbox, "disk")));
}

int serve_snapshot(struct visit *visit)
{
    json_auto_t *snapshot = NULL;
    unsigned long long random;
    const char *name;
    json_t *given;

    TRY(refuse_others(visit->body, "name"));
    TRY(read_member(visit->body, "name", JSON_STRING, &given));
    if (getrandom(&random, sizeof(random), 0) < 0)
        return fail_errno("cannot get random bytes");
    NEED(name = json_string_value(given) ?: arena_printf(visit->arena, "snapshot-%016llx", random));
    TRY(agent_ask(visit, "CreateSnapshot", json_pack("{ss}", "name", name), &snapshot));
    return respond_json(visit, 201, "", snapshot_to_json(visit, snapshot));
}

int serve_remove_snapshot(struct visit *visit)
{
    return agent_call(visit, "RemoveSnapshot", json_pack("{ss}", "name", visit->name), NULL)
               ?: respond_empty(visit);
}
