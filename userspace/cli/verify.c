/* `bailey verify`: runs the probes, and says of each promise whether it was shown to hold. */
#include <signal.h>

#include "base/event.h"
#include "base/screen.h"
#include "base/text.h"
#include "cli/json_output.h"
#include "cli/verbs.h"
#include "plan/substrate_traits.h"
#include "verify/verify.h"

struct probe_result {
    const char *result; /* "pass", "fail" or "skip" */
    const char *outside, *inside, *detail;
};

struct verifier {
    struct world world;
    struct side outside, inside;
    bool json;
    json_t *findings;
    size_t passed, failed, skipped;
    strings broken; /* boundaries */
};

static volatile sig_atomic_t interrupted;

static void note_signal(int number)
{
    interrupted = number;
}

/* The fixtures are removed after Ctrl-C too. */
static void catch_signals(void)
{
    static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};

    ARRAY_EACH (number, numbers)
        sigaction(*number, &(struct sigaction){.sa_handler = note_signal}, NULL);
    signal(SIGPIPE, SIG_IGN);
}

/* Why the promise is not made here, or null. */
static const char *find_lack(const struct world *world, enum need need)
{
    const struct host *host = &world->machine.host;
    const struct substrate_traits *traits = substrate_traits(world->substrate);

    if (traits->has_guest && (need == NEED_LSM || need == NEED_PATH_RULES || need == NEED_LINUX))
        return NULL;
    if (traits->has_guest &&
        (need == NEED_HOST_KERNEL || need == NEED_SOCKETS || need == NEED_ROOT))
        return "not in a microVM";
    if (traits->own_kernel && (need == NEED_LSM || need == NEED_LINUX || need == NEED_HOST_KERNEL ||
                               need == NEED_PATH_RULES))
        return "not under gVisor";
    if (need == NEED_LSM && !host->bpf_lsm)
        return "needs BPF-LSM";
    if (need == NEED_PATH_RULES && !host->bpf_lsm && !host->landlock)
        return "needs BPF-LSM or Landlock";
    if (need == NEED_BPF && !host->bpf_net)
        return "needs root and BPF";
    if (need == NEED_ROOT && !caller_is_root(world->caller))
        return "you are not root either";
    return need == NEED_IPV6 && !world->ipv6 ? "IPv6 is off" : NULL;
}

static int attempt(const struct probe *probe, struct side *side, const char **answer)
{
    TRY((probe->attempt ?: side_ask)(side, probe->call));
    NEED(*answer = arena_strdup(side->world->arena, side->answer));
    return 0;
}

/* A wait, a dead probe and an unknown call all fail too, but not because a boundary held. */
static bool is_refusal(const struct probe *probe, const char *answer)
{
    if (probe->answers)
        return text_has_word(probe->answers, ' ', answer);
    return !text_has_word("ended EDOM EINPROGRESS ETIMEDOUT", ' ', answer);
}

static int run_probe(struct verifier *verifier, const struct probe *probe,
                     struct probe_result *finding)
{
    struct side *inside = &verifier->inside;

    TRY(attempt(probe, &verifier->outside, &finding->outside));
    TRY(attempt(probe, inside, &finding->inside));
    if (!side_succeeded(&verifier->outside))
        return fail(EIO, "it fails without the sandbox too, which proves nothing");
    if (side_succeeded(inside) != probe->allowed)
        return fail(EIO, "it %s in the sandbox", probe->allowed ? "does not work" : "works");
    if (!probe->allowed && !is_refusal(probe, inside->answer))
        return fail(EIO, "it failed for another reason than this boundary");
    if (!probe->twin)
        return 0;
    TRY(side_ask(inside, probe->twin));
    if (!side_succeeded(inside))
        return fail(EIO, "what is allowed beside it fails too, with %s", inside->answer);
    return 0;
}

static void print_finding(const struct probe *probe, const struct probe_result *finding)
{
    bool fails = text_is(finding->result, "fail");
    enum colour colour = text_is(finding->result, "pass") ? COLOUR_GOOD : COLOUR_DOUBT;

    print_coloured(stdout, fails ? COLOUR_BAD : colour, "%-4s", fails ? "FAIL" : finding->result);
    fputs("  ", stdout);
    if (text_is(finding->result, "skip"))
        print_line(stdout, "%-11s  %-43s  %s", probe->boundary, probe->promise, finding->detail);
    else
        print_line(stdout, "%-11s  %-43s  %-7s  %s", probe->boundary, probe->promise,
                   finding->outside ?: "-", finding->inside ?: "-");
    if (fails)
        print_line(stdout, "%19s%s", "", finding->detail);
    fflush(stdout);
}

static int note_broken(struct verifier *verifier, const char *boundary)
{
    verifier->failed++;
    if (strings_have(&verifier->broken, boundary))
        return 0;
    return VEC_PUSH(verifier->world.arena, &verifier->broken, boundary);
}

static int judge(struct verifier *verifier, const struct probe *probe)
{
    struct probe_result finding = {.result = "pass",
                                   .detail = find_lack(&verifier->world, probe->need)};

    if (finding.detail) {
        finding.result = "skip";
        verifier->skipped++;
    } else if (run_probe(verifier, probe, &finding) < 0) {
        finding.result = "fail";
        NEED(finding.detail = arena_strdup(verifier->world.arena, error_message()));
        TRY(note_broken(verifier, probe->boundary));
    } else {
        verifier->passed++;
    }
    if (interrupted)
        return fail(EINTR, "interrupted");
    if (!verifier->json)
        print_finding(probe, &finding);
    NEED(json_array_append_new(verifier->findings,
                               json_pack("{ss ss ss so* so* so*}", "boundary", probe->boundary,
                                         "promise", probe->promise, "result", finding.result,
                                         "outside", json_text(finding.outside), "inside",
                                         json_text(finding.inside), "detail",
                                         json_text(finding.detail))) == 0);
    return 0;
}

static int run_probes(struct verifier *verifier)
{
    TRY(world_open(&verifier->world));
    TRY(fixtures_make(&verifier->outside));
    TRY(fixtures_make(&verifier->inside));
    TRY(side_start(&verifier->outside, NULL));
    TRY(side_start(&verifier->inside, (const char *[]){"-p", "../policy.yaml", NULL}));
    if (!verifier->json)
        printf("%6s%-11s  %-43s  %-7s  %s\n", "", "BOUNDARY", "PROMISE", "OUTSIDE", "INSIDE");
    for (size_t i = 0; i < probe_count; i++)
        TRY(judge(verifier, &probes[i]));
    return 0;
}

static int conclude(const struct verifier *verifier)
{
    const char *substrate = substrate_name(verifier->world.substrate);

    if (verifier->json)
        return json_write(STDOUT_FILENO, json_pack("{ss sb so sO}", "substrate", substrate,
                                                   "passed", !verifier->failed, "failed_boundaries",
                                                   strings_to_json(&verifier->broken), "probes",
                                                   verifier->findings));
    printf("\nOn %s: %zu passed, %zu failed, %zu skipped.\n", substrate, verifier->passed,
           verifier->failed, verifier->skipped);
    VEC_EACH (boundary, &verifier->broken)
        printf("The %s boundary was not shown to hold.\n", *boundary);
    return 0;
}

int verb_verify(struct options *options, const struct caller *caller)
{
    json_auto_t *findings = json_array();
    struct verifier verifier = {
        .world = {.arena = options->policy.arena,
                  .caller = caller,
                  .substrate = policy_substrate(&options->policy),
                  .servers = HELPER_NONE},
        .outside = {.world = &verifier.world, .process = HELPER_NONE},
        .inside = {.world = &verifier.world, .process = HELPER_NONE, .sandboxed = true},
        .json = options->json,
        .findings = findings,
    };

    NEED(findings);
    catch_signals();
    int result = run_probes(&verifier);
    side_stop(&verifier.inside);
    side_stop(&verifier.outside);
    TRY(world_close(&verifier.world));
    TRY(result);
    TRY(conclude(&verifier));
    return verifier.failed > 0;
}
