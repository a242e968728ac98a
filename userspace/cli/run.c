/* `bailey run`: one task in one sandbox, from its arguments to its receipt. */
#include <inttypes.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/exit_codes.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/outputs.h"
#include "cli/receipt.h"
#include "cli/review_run.h"
#include "cli/rule_status.h"
#include "cli/signals.h"
#include "cli/verbs.h"
#include "policy/compile/decide.h"
#include "review/store.h"
#include "sandbox/transfer.h"
#include "supervisor/foreground.h"
#include "supervisor/notices.h"
#include "supervisor/supervisor.h"

#define EXIT_GIT_FATAL 128

struct run {
    struct arena *arena;
    struct options *options;
    const struct caller *caller;
    struct event_base *loop;
    struct supervisor supervisor;
    struct journal journal;
    struct receipt receipt;
    struct review review;
    int report, destination, signals;
    bool has_outputs;
};

/* They are opened first, so that a task is not run only to lose its results. */
static int open_outputs(struct run *run)
{
    const struct plan *plan = run->supervisor.sandbox.plan;
    const char *const *outputs = plan->resolved.outputs;

    run->has_outputs = true;

    TRY(output_open(plan, OUTPUT_REPORT, O_TRUNC, &run->report));
    TRY(output_open(plan, OUTPUT_AUDIT, O_APPEND, &run->journal.audit));
    if (outputs[OUTPUT_FOLDER])
        TRY(run->destination = transfer_open_destination(plan, outputs[OUTPUT_FOLDER]));
    return 0;
}

/* A mount refuses a program without an event, so the table is asked why. */
static int explain_not_started(struct run *run)
{
    const struct plan *plan = run->supervisor.sandbox.plan;
    const struct resolved *resolved = &plan->resolved;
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
    struct bly_verdict verdict = decide_path(&plan->table, path, BLY_EXEC);
    if (result->outcome == OUTCOME_NOT_FOUND)
        verdict = bly_deny(BLY_RULE_DEFAULT);
    *result = (struct result){OUTCOME_NOT_PERMITTED, EXIT_NOT_PERMITTED, 0, result->error};
    say("%s: may not run: %s", name,
        verdict.allowed ? strerror(result->error) : "the policy denies it");
    if (verdict.allowed || run->journal.denials.count)
        return 0;
    report_denied(&run->supervisor.sandbox, EVENT_EXEC, path, verdict.rule);
    return 0;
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
        review_name_settings(review);
    }
    run->receipt.review = review->id;
    run->receipt.changes = count;
    if (count)
        say("%zu %s for review: bailey review diff %s", count,
            count == 1 ? "change waits" : "changes wait", review->id);
    else if (!run->receipt.error)
        say("%s, so there is nothing to review",
            run->options->continued ? "no change is left" : "the task changed nothing");
    return count ? 0 : store_remove(review);
}

/* Without a program to run there is no need of a sandbox, and the receipt says why. */
static int prepare(void *context, const struct sandbox *sandbox)
{
    struct run *run = context;

    if (sandbox->spec.request.wants_entry)
        run->receipt.command = run->options->words =
            (char **)sandbox->plan->resolved.image.command.at;
    NEED(json_object_set_new(run->supervisor.about, "program", json_text(run->options->words[0])) ==
         0);
    TRY(open_outputs(run));
    if (!sandbox->plan->resolved.program) {
        run->receipt.result = (struct result){OUTCOME_NOT_FOUND, EXIT_NOT_FOUND, 0, ENOENT};
        return -ENOENT;
    }
    if (run->options->review) {
        ACCESS_FILES_AS(run->caller->uid, run->caller->gid);
        TRY(review_start(&run->review, sandbox->plan, sandbox->id, run->options->words[0],
                         run->options->continued, &run->supervisor.sandbox.layers_of_review));
    }
    /* From here on a signal goes to the command, and bailey stays to clean up. */
    signal(SIGPIPE, SIG_IGN);
    TRY(run->signals = signals_pass_on(true));
    return 0;
}

static int run_task(struct run *run)
{
    struct options *options = run->options;
    struct supervisor *supervisor = &run->supervisor;
    const struct sandbox *sandbox = &supervisor->sandbox;
    struct result *result = &run->receipt.result;
    struct sandbox_spec spec = {.policy = &options->policy,
                                .caller = run->caller,
                                .request = {.command = options->words[0],
                                            .wants_entry = !options->word_count,
                                            .review = options->review},
                                .reports_allowed =
                                    options->outputs[OUTPUT_AUDIT] || options->observer,
                                .claimed_at_once = true,
                                .prepare = prepare,
                                .context = run};

    memcpy(spec.request.outputs, options->outputs, sizeof(options->outputs));
    TRY(options_load_policy(options));
    int opened = supervisor_open(supervisor, &spec, NULL);
    if (opened < 0)
        return result->error ? explain_not_started(run) : opened;
    if (!options->observer)
        rule_statuses_warn(sandbox->plan->policy, &sandbox->statuses);
    json_auto_t *settings = NULL;
    TRY(options_settings(options, false, &settings));
    TRY(supervisor_claim(supervisor, settings, options->input));

    const struct resolved *resolved = &sandbox->plan->resolved;
    TRY(foreground_run(supervisor,
                       (struct command){.program = resolved->program,
                                        .folder = resolved->cwd,
                                        .arguments = options->words,
                                        .environment = &resolved->environment},
                       run->signals, result));
    if (result->error)
        return explain_not_started(run);
    if (supervisor->ending && result->outcome == OUTCOME_SIGNALED)
        say("the sandbox was removed, or its lifetime ran out");
    return run->destination < 0 ? 0
                                : transfer_out(sandbox, run->destination,
                                               resolved->outputs[OUTPUT_FOLDER], options->symlinks);
}

static void note_failure(struct run *run)
{
    say("%s", error_message());
    if (!run->receipt.error)
        run->receipt.error = arena_strdup(run->arena, error_message());
    run->receipt.result = (struct result){OUTCOME_ERROR, EXIT_REFUSED, 0, 0};
    /* A plan that was refused has a receipt and an event too. */
    if (run->supervisor.sandbox.plan && !run->has_outputs && open_outputs(run) < 0)
        say("%s", error_message());
    sandbox_announce(&run->supervisor.sandbox, "error");
}

static bool is_unchanged(const struct hint *hint)
{
    struct stat status;

    return hint->file && stat(hint->file, &status) == 0 &&
           memcmp(&status.st_mtim, &hint->modified, sizeof(hint->modified)) == 0;
}

static void give_hints(const struct resolved *resolved, const struct result *result)
{
    if (result->outcome != OUTCOME_EXITED && result->outcome != OUTCOME_SIGNALED &&
        result->outcome != OUTCOME_NOT_FOUND)
        return;
    if (result->exit_code == EXIT_GIT_FATAL)
        VEC_EACH (hint, &resolved->git.hints)
            say("%s", *hint);
    VEC_EACH (hint, &resolved->hints)
        if (hint->exit_code
                ? result->outcome == OUTCOME_EXITED && result->exit_code == hint->exit_code
                : result->exit_code != 0 || is_unchanged(hint))
            say("%s", hint->text);
}

static void report_limits(const struct run *run)
{
    const struct plan *plan = run->supervisor.sandbox.plan;
    const struct usage *usage = &run->supervisor.sandbox.usage;

    if (run->receipt.result.outcome == OUTCOME_TIMEOUT)
        say("timed out after %s", plan->policy->settings[SETTING_TIMEOUT].text);
    if (usage->oom_kills > 0)
        say("out of memory: a process was killed at the limit of %" PRIu64 "M; --memory raises it",
            plan->limits.memory >> 20);
    if (usage->forks_refused > 0)
        say("the limit of %" PRIu64 " processes was reached; --pids raises it", plan->limits.pids);
}

static int conclude(struct run *run)
{
    run->receipt.clean = supervisor_close(&run->supervisor) == 0;
    if (!run->receipt.clean)
        note_failure(run);
    run->journal.lost += run->supervisor.sandbox.lost_events;
    if (run->options->observer)
        run->options->observer->lost = run->journal.lost;
    journal_summarise(&run->journal);
    if (run->supervisor.sandbox.plan) {
        give_hints(&run->supervisor.sandbox.plan->resolved, &run->receipt.result);
        report_limits(run);
    }
    if (run->review.fd >= 0 && end_review(run) < 0)
        note_failure(run);
    if (run->options->outputs[OUTPUT_REPORT] && !run->supervisor.sandbox.plan)
        run->report = output_open_unplanned(run->caller, run->options->outputs[OUTPUT_REPORT]);
    if (run->report >= 0)
        TRY(receipt_write(run->report, &run->receipt));
    return run->receipt.result.exit_code;
}

static void run_close(struct run *run)
{
    loop_close(&run->loop);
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
                    .sandbox = run.supervisor.sandbox.id,
                    .audit = -1},
        .receipt = {.sandbox = &run.supervisor.sandbox,
                    .policy = &options->policy,
                    .journal = &run.journal,
                    .command = options->words},
        .review = REVIEW_NONE(options->policy.arena),
        .report = -1,
        .destination = -1,
        .signals = -1,
    };

    if (options->word_count && !*options->words[0])
        return fail(EINVAL, "run needs a command, as in: bailey run -- python3 script.py");

    clock_gettime(CLOCK_REALTIME, &run.receipt.started);
    TRY(loop_open(true, &run.loop));
    struct event_sink events = options->observer
                                   ? options->observer->sink
                                   : (struct event_sink){journal_deliver, &run.journal};
    if (supervisor_init(&run.supervisor, run.loop, (struct supervisor_host){.events = events}) <
            0 ||
        run_task(&run) < 0)
        note_failure(&run);
    return conclude(&run);
}
