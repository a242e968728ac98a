/* `bailey policy learn`: a policy from a run, or from the events of earlier ones. */
#include <inttypes.h>
#include <unistd.h>

#include "author/learning_policy.h"
#include "author/print.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/policy_output.h"
#include "cli/verbs.h"
#include "enforce/machine.h"
#include "image/image.h"
#include "policy/compile/compile.h"
#include "policy/merge.h"
#include "sandbox/binder_link.h"

struct learner {
    struct arena *arena;
    struct options *options;
    const struct caller *caller;
    struct observations observations;
    struct live_run run;
    struct plan given;
    strings notes;
    int status;          /* the command's */
    bool ran, failed;    /* the sandbox's own life */
    const char *trouble; /* why an event could not be kept */
};

static int note(struct learner *learner, const char *text)
{
    NEED(text);
    return VEC_PUSH(learner->arena, &learner->notes, text);
}

static void observe(void *context, const struct audit_event *event)
{
    struct learner *learner = context;
    SCOPED_FREE char *target = text_escape(event->target ?: "");
    struct audit_event escaped = *event;

    if (event->kind == EVENT_LIFECYCLE && target) {
        learner->ran |= text_is(target, "executing");
        learner->failed |= text_is(target, "error");
    }
    escaped.target = target;
    if (!learner->trouble && (!target || observations_take(&learner->observations, &escaped) < 0))
        learner->trouble =
            (target ? arena_strdup(learner->arena, error_message()) : NULL) ?: "out of memory";
}

/* Also plans the policy as it stands, which says what needs no rule. */
static int survey(struct learner *learner)
{
    SCOPED(machine_close) struct machine machine = {0};
    struct policy *whole = arena_alloc(learner->arena, 1, sizeof(*whole));
    struct request request = {.command = learner->options->words[0]};
    SCOPED(binder_link_close) struct binder_link binder = {-1};

    NEED(whole);
    TRY(policy_copy(&learner->options->policy, whole));
    TRY(policy_merge_baseline(whole));
    TRY(image_prepare(whole, learner->caller, &request.image));
    TRY(plan_compile(whole, learner->caller, &request, &learner->given));
    TRY(machine_open(learner->arena, learner->caller, &machine));
    TRY(machine_probe(learner->arena, &machine));
    TRY(binder_link_open(&binder, &learner->given, &machine.host));
    learner->run.given = &learner->given;
    learner->run.watched = policy_traits(whole)->has_guest ||
                           (machine.host.bpf_lsm && !policy_traits(whole)->own_kernel);
    if (learner->run.watched)
        return note(
            learner,
            "Not observed: paths outside this folder, --read and --write, which were not there.");
    return note(learner,
                arena_printf(learner->arena,
                             "Not observed: files and programs, %s. Only the network rules were "
                             "learned. Folders are "
                             "granted whole, and a program in one needs --exec or a preset.",
                             machine.host.bpf_lsm
                                 ? "which the sandbox's own kernel hides from the host"
                                 : "for want of BPF-LSM"));
}

/* Standard output is the policy's, so the command's goes to standard error. */
static int run_command(struct learner *learner, struct options *learning, bool keeps_output)
{
    SCOPED_FD output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);

    if (output < 0 || (!keeps_output && dup2(STDERR_FILENO, STDOUT_FILENO) < 0))
        return fail_errno("cannot redirect the command's output");
    say("learning from %s; it can reach any host, but for cloud metadata", learning->words[0]);
    learner->status = verb_run(learning, learner->caller);
    if (dup2(output, STDOUT_FILENO) < 0)
        return fail_errno("cannot restore standard output");
    TRY(learner->status);
    if (learner->trouble)
        return fail(ENOMEM, "%s", learner->trouble);
    return learner->ran && !learner->failed
               ? 0
               : fail(ECANCELED, "the command did not run, so nothing was learned");
}

static int learn_live(struct learner *learner, bool keeps_output)
{
    struct options *options = learner->options;
    struct observer observer = {.sink = {observe, learner}};
    struct options learning = {
        .words = options->words, .word_count = options->word_count, .observer = &observer};

    learner->observations.live = true;
    /* Its arguments are left out, since they may hold a secret. */
    TRY(note(learner, arena_printf(learner->arena, "Learned from a run of %s.",
                                   path_name(options->words[0]))));
    {
        ACCESS_FILES_AS(learner->caller->uid, learner->caller->gid);
        TRY(learning_policy_choose_scopes(&options->policy, learner->caller, &learner->run));
    }
    TRY(survey(learner));
    {
        ACCESS_FILES_AS(learner->caller->uid, learner->caller->gid);
        TRY(learning_policy_make(&options->policy, learner->caller, &learner->run,
                                 &learning.policy));
    }
    TRY(run_command(learner, &learning, keeps_output));
    learner->observations.incomplete |= observer.lost > 0;
    if (learner->status == 0)
        return 0;
    return note(
        learner,
        arena_printf(
            learner->arena,
            "The run ended with status %d, so it may need more. --read and --write show it other "
            "folders, and a file that looks like a credential is hidden unless one of them names "
            "it.",
            learner->status));
}

static const char *join(struct arena *arena, const char *text, const strings *names)
{
    VEC_EACH (name, names)
        text =
            text ? arena_printf(arena, "%s%s %s", text, name > names->at ? "," : "", *name) : NULL;
    return text && names->count == AUDIT_NAMES_MAX
               ? arena_printf(arena, "%s and perhaps more", text)
               : text;
}

static int read_log(struct learner *learner, struct audit_log *log, const char *path)
{
    ACCESS_FILES_AS(learner->caller->uid, learner->caller->gid);
    FILE *stream = text_is(path, "-") ? stdin : fopen(path, "re");

    if (!stream)
        return fail_errno("cannot open %s", path);
    int result = audit_log_read(log, stream, &learner->observations);
    if (stream != stdin)
        fclose(stream);
    return result < 0 ? fail_within(result, "%s", path) : 0;
}

static int learn_from_logs(struct learner *learner)
{
    const struct author_options *author = &learner->options->author;
    struct audit_log log = {.wanted = author->wanted};
    struct arena *arena = learner->arena;

    VEC_EACH (path, &author->logs)
        TRY(read_log(learner, &log, *path));
    if (!learner->observations.events && log.others.count)
        return fail(ENOENT, "no event matches; %s",
                    join(arena, "there are events of", &log.others) ?: "");
    if (!learner->observations.events)
        return fail(ENOENT, "there is no event in %s; --audit writes them, one JSON object a line",
                    *author->logs.at);
    TRY(note(learner, join(arena, "Learned from the events of", &log.sandboxes)));
    TRY(note(
        learner,
        learner->observations.saw_files
            ? "Not observed: files that the audited policy allowed or that were not mounted. Join "
              "that policy with -p."
            : "Not observed: files and programs, of which there is no event. They need BPF-LSM."));
    if (!log.broken)
        return 0;
    return note(learner,
                arena_printf(arena, "Events that could not be read: %" PRIu64 ".", log.broken));
}

static int check_options(const struct options *options)
{
    const struct author_options *author = &options->author;

    if ((options->word_count > 0) == (author->logs.count > 0))
        return fail(EINVAL, "learn needs either a command, as in 'bailey policy learn -- make "
                            "test', or --from FILE");
    if (options->word_count &&
        (text_ends_with(options->words[0], ".jsonl") || text_ends_with(options->words[0], ".log")))
        return fail(EINVAL, "to learn from %s, put --from before it", options->words[0]);
    ARRAY_EACH (wanted, author->wanted)
        if (*wanted && !author->logs.count)
            return fail(EINVAL, "--namespace, --pod, --container and --sandbox need --from");
    return 0;
}

static int learn(struct learner *learner, const struct policy_output *output)
{
    struct policy *policy = &learner->options->policy;
    struct blob text;

    TRY(options_read_files(learner->options));
    TRY(learner->options->word_count ? learn_live(learner, output->path)
                                     : learn_from_logs(learner));
    if (learner->observations.incomplete)
        TRY(note(learner, "Some events were lost, so a rule may be missing or too tight."));
    policy->settings[SETTING_MODE] = (struct setting){0};
    TRY(propose(&learner->observations, &learner->run, learner->caller, policy, &learner->notes));
    TRY(compile_names(learner->arena, policy, &(struct egress){0}));
    TRY(policy_print(policy, &learner->notes, false, &text));
    /* On a terminal the same words are about to be shown as comments. */
    for (size_t i = 1; i < learner->notes.count && (output->path || !isatty(STDOUT_FILENO)); i++)
        say("%s", learner->notes.at[i]);
    TRY(policy_output_write(output, learner->caller, text));
    if (output->path)
        say("wrote %s", output->path);
    return learner->status;
}

int verb_policy_learn(struct options *options, const struct caller *caller)
{
    SCOPED(policy_output_close) struct policy_output output = {.folder = -1};
    struct arena *arena = options->policy.arena;
    struct learner learner = {
        .arena = arena, .options = options, .caller = caller, .observations.arena = arena};

    TRY(check_options(options));
    TRY(policy_output_open(options, caller, "-", &output));
    int result = learn(&learner, &output);
    observations_close(&learner.observations);
    return result;
}
