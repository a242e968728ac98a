#include "daemon/metrics_page.h"

#include <inttypes.h>
#include <stddef.h>
#include <sys/file.h>

#include "base/event.h"
#include "daemon/pool.h"
#include "enforce/bind.h"
#include "supervisor/process.h"
#include "telemetry/page.h"

static void write_histogram(const struct page *page, const struct histogram *histogram)
{
    for (int i = 0; i < METRICS_BUCKETS; i++)
        fprintf(page->out, "%s_bucket{le=\"%g\"} %" PRIu64 "\n", page->name,
                (double)histogram_bounds[i] / 1e6, histogram->buckets[i]);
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
    static const char *const states[] = {"provisioning", "warm",  "running",  "executing",
                                         "completed",    "error", "teardown", "paused"};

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
    page_sample(page, NULL, NULL, pools_waiting(manager, MANAGER_ITSELF(manager)));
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
        {"bailey_oom_kills_total", AT(oom_kills), "Processes that were killed for lack of memory."},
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

static void write_usage(struct page *page, struct manager *manager)
{
    struct metrics *metrics = &manager->metrics;
    uint64_t memory[COUNT(metrics->policies)] = {0};

    LIST_EACH (entry, &manager->entries)
        if (entry->memory)
            memory[metrics_of(metrics, entry->policy) - metrics->policies] += entry->memory;
    page_begin(page, "bailey_memory_bytes", "gauge", "Memory that claimed sandboxes use.");
    ARRAY_EACH (counts, metrics->policies)
        if (*counts->name)
            page_sample(page, "policy", counts->name, memory[counts - metrics->policies]);
    page_begin(page, "bailey_cpu_seconds_total", "counter", "CPU time that sandboxes have used.");
    ARRAY_EACH (counts, metrics->policies)
        if (*counts->name)
            fprintf(page->out, "%s{policy=\"%s\"} %.6f\n", page->name, counts->name,
                    (double)counts->cpu_microseconds / 1e6);
    page_begin(page, "bailey_command_outcomes_total", "counter", "Commands that have ended.");
    ARRAY_EACH (counts, metrics->policies)
        for (int outcome = 0; *counts->name && outcome < METRICS_OUTCOMES; outcome++)
            fprintf(page->out, "%s{policy=\"%s\",outcome=\"%s\"} %" PRIu64 "\n", page->name,
                    counts->name, outcome_name(outcome), counts->outcomes[outcome]);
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
    page_sample(page, "reason", "key", metrics->refused_keys);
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

    page_kernel(page, bindings_count(&manager->machine.programs), BLY_SLOTS, host->bpf_lsm,
                host->bpf_net);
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
    write_usage(&page, manager);
    write_troubles(&page, manager);
    write_enforcers(&page, manager);
    page_process(&page);
    return fclose(page.out) == 0 ? 0 : fail(ENOMEM, "out of memory");
}
