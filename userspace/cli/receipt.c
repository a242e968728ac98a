#include "cli/receipt.h"

#include "cli/json_output.h"
#include "cli/rule_status.h"
#include "policy/digest.h"

static json_t *known(int64_t figure)
{
    return figure < 0 ? json_null() : json_integer(figure);
}

static json_t *describe_usage(const struct usage *usage)
{
    return json_pack("{so so so so so}", "peak_memory_bytes", known(usage->peak_memory),
                     "peak_pids", known(usage->peak_pids), "cpu_microseconds",
                     known(usage->cpu_time), "oom_kills", known(usage->oom_kills), "forks_refused",
                     known(usage->forks_refused));
}

static json_t *describe_review(const struct receipt *receipt)
{
    if (!receipt->review)
        return NULL;
    return json_pack("{ss? sI}", "id", receipt->changes ? receipt->review : NULL, "changes",
                     (json_int_t)receipt->changes);
}

static double seconds_since(struct timespec start)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (double)(now.tv_sec - start.tv_sec) + (double)(now.tv_nsec - start.tv_nsec) / 1e9;
}

int receipt_write(int fd, const struct receipt *receipt)
{
    const struct result *result = &receipt->result;
    const struct plan *plan = receipt->sandbox->plan;
    const struct traffic *traffic = &receipt->journal->traffic;
    char digest[POLICY_DIGEST_SIZE];

    TRY(policy_digest(plan ? plan->policy : receipt->policy, digest));
    /* Only the program: its arguments may hold a secret. */
    json_t *object = json_pack(
        "{si ss so so sf si ss so* so* ss so so sI so so so so so sI s{sb sb} so*}", "version", 1,
        "sandbox", receipt->sandbox->id, "program", json_text(receipt->command[0]), "started",
        json_time(receipt->started), "seconds", seconds_since(receipt->started), "exit_code",
        result->exit_code, "outcome", outcome_name(result->outcome), "signal",
        result->signal ? json_integer(result->signal) : NULL, "error", json_text(receipt->error),
        "policy_hash", digest, "rules", rule_statuses_to_json(&receipt->sandbox->statuses),
        "denials", denials_to_json(&receipt->journal->denials, receipt->sandbox->id),
        "denial_count", (json_int_t)receipt->journal->denials.count, "unobserved",
        plan ? strings_to_json(&plan->unobserved) : json_array(), "hosts_reached",
        tallies_to_json(&traffic->hosts, "host", "connections"), "secrets_used",
        tallies_to_json(&traffic->secrets, "name", "uses"), "network", traffic_to_json(traffic),
        "resources", describe_usage(&receipt->sandbox->usage), "events_lost",
        (json_int_t)receipt->journal->lost, "teardown", "checked", true, "clean", receipt->clean,
        "review", describe_review(receipt));

    int written = json_write(fd, object);
    return written < 0 ? fail_within(written, "the receipt") : 0;
}
