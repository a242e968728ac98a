/* `bailey run`: one task in one sandbox, from its arguments to its receipt. */
#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

#include "base/exit_codes.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/outputs.h"
#include "cli/receipt.h"
#include "cli/rule_status.h"
#include "cli/signals.h"
#include "cli/verbs.h"
#include "image/image.h"
#include "policy/compile/decide.h"
#include "review/store.h"
#include "sandbox/transfer.h"

struct run {
    struct arena *arena;
    struct options *options;
    const struct caller *caller;
    struct machine machine;
    struct request request;
    struct plan plan;
    struct journal journal;
    struct console console;
    struct event_sink sink;
    struct sandbox sandbox;
    struct receipt receipt;
    struct review review;
    int report, destination, signals;
};

/* They are opened first, so that a task is not run only to lose its results. */
static int open_outputs(struct run *run)
{
    const char *const *outputs = run->plan.resolved.outputs;

    TRY(output_open(&run->plan, OUTPUT_REPORT, O_TRUNC, &run->report));
    TRY(output_open(&run->plan, OUTPUT_AUDIT, O_APPEND, &run->journal.audit));
    if (outputs[OUTPUT_FOLDER])
        TRY(run->destination = transfer_open_destination(&run->plan, outputs[OUTPUT_FOLDER]));
    return 0;
}

static int make_plan(struct run *run)
{
    struct request *request = &run->request;

    request->command = run->options->words[0];
    request->review = run->options->review;
    TRY(options_load_policy(run->options));
    TRY(machine_open(run->arena, run->caller, &run->machine));
    TRY(sandboxes_sweep(&run->machine));
    request->state_folder = run->machine.state.path;
    memcpy(request->outputs, run->options->outputs, sizeof(request->outputs));
    TRY(image_prepare(&run->options->policy, run->caller, &request->image));
    TRY(plan_compile(&run->options->policy, run->caller, request, &run->plan));
    TRY(open_outputs(run));
    TRY(machine_probe(run->arena, &run->machine));
    TRY(plan_for_host(&run->plan, &run->machine.host));
    run->receipt.plan = &run->plan;
    return plan_accept(&run->plan);
}

/* A mount refuses a program without an event, so the table is asked why. */
static int explain_not_started(struct run *run)
{
    const struct resolved *resolved = &run->plan.resolved;
    struct result *result = &run->receipt.result;
    const char *name = run->options->words[0], *path = resolved->real_program;

    if (result->outcome == OUTCOME_NOT_FOUND && (!path || resolved_shows(resolved, path))) {
        say("%s: %s", name, path ? "its interpreter was not found" : "not found");
        return 0;
    }
    if (result->outcome == OUTCOME_NOT_PERMITTED) {
        NEED(path = path_join(run->arena, resolved->cwd, resolved->program));
        TRY(resolve_target(run->arena, resolved, run->caller, path, &path));
    }
    struct bly_verdict verdict = decide_path(&run->plan.table, path, BLY_EXEC);
    if (result->outcome == OUTCOME_NOT_FOUND)
        verdict = bly_deny(BLY_RULE_DEFAULT);
    *result = (struct result){OUTCOME_NOT_PERMITTED, EXIT_NOT_PERMITTED, 0, result->error};
    say("%s: may not run: %s", name,
        verdict.allowed ? strerror(result->error) : "the policy denies it");
    if (verdict.allowed || run->journal.denial_count)
        return 0;
    sandbox_report_not_run(&run->plan, &run->sink, path, verdict.rule);
    return 0;
}

static int begin_review(struct run *run)
{
    ACCESS_FILES_AS(run->caller->uid, run->caller->gid);
    return review_begin(&run->review, &run->plan, run->sandbox.id, run->options->words[0]);
}

/* A review that has no changes is not kept. */
static int end_review(struct run *run)
{
    struct review *review = &run->review;
    size_t count = 0;

    ACCESS_FILES_AS(run->caller->uid, run->caller->gid);
    if (store_has(review, REVIEW_TASK)) {
        review->exit_code = run->receipt.result.exit_code;
        TRY(review_collect(review));
        TRY(review_judge(review));
        count = review_count(review);
    }
    run->receipt.reviewed = true;
    run->receipt.changes = count;
    if (count)
        say("%zu %s for review: bailey review diff %s", count,
            count == 1 ? "change waits" : "changes wait", review->id);
    else if (!run->receipt.error)
        say("the task changed nothing, so there is nothing to review");
    return count ? 0 : store_remove(review);
}

static int run_task(struct run *run)
{
    const struct resolved *resolved = &run->plan.resolved;
    struct result *result = &run->receipt.result;

    TRY(make_plan(run));
    if (!resolved->program) {
        *result = (struct result){OUTCOME_NOT_FOUND, EXIT_NOT_FOUND, 0, ENOENT};
        return explain_not_started(run);
    }
    if (run->options->review)
        TRY(begin_review(run));
    /* From here on a signal goes to the command, and bailey stays to clean up. */
    signal(SIGPIPE, SIG_IGN);
    TRY(run->signals = signals_pass_on(true));
    run->sandbox.report_allowed = run->journal.audit >= 0 || run->options->observer;
    run->sandbox.network.claim_follows = true;
    TRY(sandbox_create(&run->sandbox, &run->plan, &run->machine));
    TRY(plan_accept(&run->plan));
    if (!run->options->observer)
        rule_statuses_warn(&run->plan);
    TRY(sandbox_claim(&run->sandbox, &(struct task_inputs){.input = run->options->input}));
    TRY(console_open(&run->console, &run->sandbox, &run->request, run->options->words[0]));
    TRY(sandbox_exec(&run->sandbox,
                     &(struct command){.program = resolved->program,
                                       .folder = resolved->cwd,
                                       .arguments = run->options->words,
                                       .environment = &resolved->environment,
                                       .streams = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO},
                                       .signals = run->signals,
                                       .duty = {run->console.poll, console_serve, &run->console}},
                     result));
    if (result->error)
        return explain_not_started(run);
    if (run->destination < 0)
        return 0;
    return transfer_out(&run->sandbox, run->destination, resolved->outputs[OUTPUT_FOLDER]);
}

static void note_failure(struct run *run)
{
    say("%s", error_message());
    if (!run->receipt.error)
        run->receipt.error = arena_strdup(run->arena, error_message());
    run->receipt.result = (struct result){OUTCOME_ERROR, EXIT_REFUSED, 0, 0};
    sandbox_announce(&run->sandbox, "error");
}

static void report_limits(const struct run *run)
{
    const struct limits *limits = &run->plan.limits;
    const struct usage *usage = &run->sandbox.usage;

    if (run->receipt.result.outcome == OUTCOME_TIMEOUT)
        say("timed out after %s", run->plan.policy->settings[SETTING_TIMEOUT].text);
    if (usage->oom_kills > 0)
        say("out of memory: a process was killed at the limit of %" PRIu64 "M; --memory raises it",
            limits->memory >> 20);
    if (usage->forks_refused > 0)
        say("the limit of %" PRIu64 " processes was reached; --pids raises it", limits->pids);
}

static int conclude(struct run *run)
{
    run->receipt.clean = sandbox_destroy(&run->sandbox) == 0;
    if (!run->receipt.clean)
        note_failure(run);
    run->journal.lost += run->sandbox.lost_events;
    if (run->options->observer)
        run->options->observer->lost = run->journal.lost;
    journal_summarise(&run->journal);
    report_limits(run);
    if (run->review.fd >= 0 && end_review(run) < 0)
        note_failure(run);
    if (run->options->outputs[OUTPUT_REPORT] && !run->plan.policy)
        run->report = output_open_unplanned(run->caller, run->options->outputs[OUTPUT_REPORT]);
    if (run->report >= 0)
        TRY(receipt_write(run->report, &run->receipt));
    return run->receipt.result.exit_code;
}

static void run_close(struct run *run)
{
    console_close(&run->console);
    machine_close(&run->machine);
    store_close(&run->review);
    fd_close(&run->journal.audit);
    fd_close(&run->report);
    fd_close(&run->destination);
    fd_close(&run->signals);
}

int verb_run(struct options *options, const struct caller *caller)
{
    SCOPED(run_close)
    struct run run = {
        .arena = options->policy.arena,
        .options = options,
        .caller = caller,
        .journal = {.arena = options->policy.arena,
                    .sandbox = run.sandbox.id,
                    .audit = -1,
                    .console = &run.console},
        .console = CONSOLE_NONE,
        .sink = {journal_deliver, &run.journal},
        .receipt = {.sandbox = &run.sandbox,
                    .policy = &options->policy,
                    .journal = &run.journal,
                    .command = options->words},
        .review = REVIEW_NONE(options->policy.arena),
        .report = -1,
        .destination = -1,
        .signals = -1,
    };

    if (options->word_count == 0 || !*options->words[0])
        return fail(EINVAL, "run needs a command, as in: bailey run -- python3 script.py");
    if (options->observer)
        run.sink = options->observer->sink;
    clock_gettime(CLOCK_REALTIME, &run.receipt.started);
    TRY(sandbox_init(&run.sandbox, &run.sink));
    if (run_task(&run) < 0)
        note_failure(&run);
    return conclude(&run);
}
