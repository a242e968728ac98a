#include "daemon/metrics.h"

#include <inttypes.h>
#include <sys/file.h>

#include "base/event.h"
#include "base/text.h"
#include "daemon/pool.h"
#include "daemon/sandbox_entry.h"
#include "telemetry/page.h"

_Static_assert(METRICS_KINDS == EVENT_LIFECYCLE && METRICS_VERDICTS == VERDICT_WOULD_DENY + 1,
               "every kind but the lifecycle has a count for every verdict");

static const uint64_t bounds[METRICS_BUCKETS] = {250,    500,     1000,    2500,    5000,
                                                 10000,  25000,   50000,   100000,  250000,
                                                 500000, 1000000, 2500000, 10000000};

void histogram_observe(struct histogram *histogram, uint64_t microseconds)
{
    for (int i = 0; i < METRICS_BUCKETS; i++)
        histogram->buckets[i] += microseconds <= bounds[i];
    histogram->count++;
    histogram->microseconds += microseconds;
}

struct policy_counts *metrics_of(struct metrics *metrics, const char *policy)
{
    struct policy_counts *counts = metrics->policies, *last = counts + METRICS_POLICIES_MAX;

    while (counts < last && *counts->name && !text_is(counts->name, policy))
        counts++;
    if (!*counts->name)
        snprintf(counts->name, sizeof(counts->name), "%s", counts < last ? policy : "(other)");
    return counts;
}

void metrics_count_event(struct metrics *metrics, const char *policy, const json_t *event,
                         const char *state)
{
    const char *kind_name = json_member(event, "kind") ?: "";
    const char *verdict_text = json_member(event, "verdict") ?: "";
    struct policy_counts *counts = metrics_of(metrics, policy);

    counts->commands += state && text_is(state, "executing");
    counts->errors += state && text_is(state, "error");
    counts->secret_uses += text_is(kind_name, "secret") && text_is(verdict_text, "allow");
    for (int kind = 0; kind < METRICS_KINDS; kind++)
        for (int verdict = 0; verdict < METRICS_VERDICTS; verdict++)
            counts->verdicts[kind][verdict] += text_is(kind_name, event_kind_name(kind)) &&
                                               text_is(verdict_text, verdict_name(verdict));
}

static void write_histogram(const struct page *page, const struct histogram *histogram)
{
    for (int i = 0; i < METRICS_BUCKETS; i++)
        fprintf(page->out, "%s_bucket{le=\"%g\"} %" PRIu64 "\n", page->name,
                (double)bounds[i] / 1e6, histogram->buckets[i]);
    fprintf(page->out, "%s_bucket{le=\"+Inf\"} %" PRIu64 "\n%s_sum %.6f\n%s_count %" PRIu64 "\n",
            page->name, histogram->count, page->name, (double)histogram->microseconds / 1e6,
            page->name, histogram->count);
}

static const char *state_of(const struct sandbox_entry *entry)
{
    static const char *const names[] = {[PHASE_STARTING] = "provisioning",
                                        [PHASE_WARM] = "warm",
                                        [PHASE_ADOPTING] = "running",
                                        [PHASE_LEAVING] = "teardown"};

    return names[entry->phase] && !text_is(entry->state, "error") ? names[entry->phase]
                                                                  : entry->state;
}

static void write_sandboxes(struct page *page, const struct manager *manager)
{
    static const char *const states[] = {"provisioning", "warm",  "running", "executing",
                                         "completed",    "error", "teardown"};

    page_begin(page, "bailey_sandboxes", "gauge", "Sandboxes, by state.");
    ARRAY_EACH (state, states) {
        uint64_t count = 0;

        LIST_EACH (entry, &manager->entries)
            count += text_is(state_of(entry), *state);
        page_sample(page, "state", *state, count);
    }
    page_begin(page, "bailey_sandboxes_limit", "gauge", "The most sandboxes that there may be.");
    page_sample(page, NULL, NULL, manager->settings.sandboxes_max);
    page_begin(page, "bailey_claims_waiting", "gauge",
               "Callers who wait for a sandbox to be made.");
    page_sample(page, NULL, NULL, pools_waiting(manager, 0));
    page_begin(page, "bailey_start_seconds", "histogram", "Time to make a sandbox.");
    write_histogram(page, &manager->metrics.starts);
    page_begin(page, "bailey_claim_seconds", "histogram",
               "Time from a request to a usable sandbox.");
    write_histogram(page, &manager->metrics.claims);
}

#define AT(member) offsetof(struct policy_counts, member)

static void write_policies(struct page *page, const struct metrics *metrics)
{
    static const struct {
        const char *name;
        size_t offset;
        const char *help;
    } counters[] = {
        {"bailey_pool_hits_total", AT(hits), "Claims that found a warm sandbox."},
        {"bailey_pool_misses_total", AT(misses), "Claims that had to wait for one."},
        {"bailey_start_failures_total", AT(failed_starts), "Sandboxes that could not be made."},
        {"bailey_sandbox_errors_total", AT(errors), "Sandboxes that were destroyed for a fault."},
        {"bailey_commands_total", AT(commands), "Commands that were started."},
        {"bailey_egress_bytes_total", AT(bytes_out), "Bytes that gateways sent out."},
        {"bailey_secret_uses_total", AT(secret_uses), "Requests into which a secret was put."},
    };

    ARRAY_EACH (counter, counters) {
        page_begin(page, counter->name, "counter", counter->help);
        ARRAY_EACH (counts, metrics->policies)
            if (*counts->name)
                page_sample(page, "policy", counts->name,
                            *(const uint64_t *)((const char *)counts + counter->offset));
    }
    page_begin(page, "bailey_verdicts_total", "counter", "Events, by policy, kind and verdict.");
    ARRAY_EACH (counts, metrics->policies)
        for (int kind = 0; *counts->name && kind < METRICS_KINDS; kind++)
            for (int verdict = 0; verdict < METRICS_VERDICTS; verdict++)
                fprintf(page->out, "%s{policy=\"%s\",kind=\"%s\",verdict=\"%s\"} %" PRIu64 "\n",
                        page->name, counts->name, event_kind_name(kind), verdict_name(verdict),
                        counts->verdicts[kind][verdict]);
}

static void write_troubles(struct page *page, const struct manager *manager)
{
    const struct metrics *metrics = &manager->metrics;

    page_begin(page, "bailey_events_lost_total", "counter", "Events that were dropped, by where.");
    page_sample(page, "where", "sandbox", metrics->lost_in_sandboxes);
    page_sample(page, "where", "audit", manager->audit.lost);
    page_sample(page, "where", "watch", metrics->lost_to_watchers);
    page_begin(page, "bailey_requests_refused_total", "counter",
               "Requests that callers may not make.");
    page_sample(page, "reason", "rights", metrics->refused_rights);
    page_sample(page, "reason", "quota", metrics->refused_quota);
    page_begin(page, "bailey_unclean_ends_total", "counter",
               "Supervisors that were killed, or could not remove all of their sandbox.");
    page_sample(page, NULL, NULL, metrics->unclean_ends);
}

/* The programs may have been unpinned and loaded again. While that goes on, the old ones serve. */
static void refresh_machine(struct manager *manager)
{
    struct machine *machine = &manager->machine;
    SCOPED_ARENA scratch = {0};

    if (!machine->host.bpf_net || flock(machine->state.fd, LOCK_SH | LOCK_NB) < 0)
        return;
    programs_close(&machine->programs);
    programs_init(&machine->programs);
    if (machine_probe(&scratch, machine) < 0)
        machine->host.bpf_lsm = false;
    machine->host.no_net = machine->host.no_lsm = NULL;
    pins_unlock(&machine->state);
}

static void write_enforcers(struct page *page, const struct manager *manager)
{
    const struct host *host = &manager->machine.host;

    page_kernel(page, &manager->machine);
    page_sample(page, "enforcer", "landlock", host->landlock > 0);
    page_sample(page, "enforcer", "cgroup",
                host->controllers[CONTROLLER_MEMORY] && host->controllers[CONTROLLER_PIDS]);
    page_sample(page, "enforcer", "namespaces", manager->metrics.starts.count > 0);
    page_sample(page, "enforcer", "seccomp", manager->metrics.starts.count > 0);
}

int metrics_render(struct manager *manager, char **out)
{
    size_t size;
    struct page page = {.out = open_memstream(out, &size)};

    NEED(page.out);
    refresh_machine(manager);
    write_sandboxes(&page, manager);
    write_policies(&page, &manager->metrics);
    write_troubles(&page, manager);
    write_enforcers(&page, manager);
    page_process(&page);
    return fclose(page.out) == 0 ? 0 : fail(ENOMEM, "out of memory");
}
