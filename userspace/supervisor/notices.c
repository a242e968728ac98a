#include "supervisor/notices.h"

#include <sys/param.h>

#include "base/text.h"
#include "policy/compile/decide.h"
#include "policy/compile/explain.h"

#define RUN_OUTSIDE "run that step outside the sandbox"

void report_denied(const struct sandbox *sandbox, enum event_kind kind, const char *path,
                   uint16_t rule)
{
    const struct policy *policy = sandbox->plan->policy;
    const char *flag = kind == EVENT_EXEC ? "--exec" : "--read";
    SCOPED_ARENA scratch = {0};

    event_emit(sandbox->sink,
               &(struct audit_event){.kind = kind,
                                     .verdict = VERDICT_DENY,
                                     .operation = flag + strlen("--"),
                                     .target = path,
                                     .rule = explain_rule(policy, rule),
                                     .remedy = explain_remedy(&scratch, policy, rule, flag, path)});
}

static void report_refused(const struct sandbox *sandbox, enum refused_call what, const char *name)
{
    static const struct {
        const char *operation, *target, *remedy;
    } calls[REFUSED_COUNT] = {
        [REFUSED_NAMESPACE] = {"create", "a namespace",
                               "turn the program's own sandbox off, as chromium --no-sandbox does, "
                               "since bailey's is around it"},
        [REFUSED_SET_ID] = {"chmod", "with the setuid or setgid bit",
                            "leave the bit out, or set it outside the sandbox"},
        [REFUSED_PERF] = {"use", "performance counters", RUN_OUTSIDE},
        [REFUSED_KEYRING] = {"use", "the kernel's keyring", RUN_OUTSIDE},
        [REFUSED_USERFAULT] = {"use", "userfaultfd", RUN_OUTSIDE},
    };
    char program[16];

    snprintf(program, sizeof(program), "%s", name);
    event_emit(sandbox->sink, &(struct audit_event){.kind = EVENT_SYSCALL,
                                                    .verdict = VERDICT_DENY,
                                                    .operation = calls[what].operation,
                                                    .target = calls[what].target,
                                                    .rule = "baseline:kernel",
                                                    .remedy = calls[what].remedy,
                                                    .program = *program ? program : NULL});
}

static void report_shadowed(const struct sandbox *sandbox, const struct shadowed *program)
{
    SCOPED_ARENA scratch = {0};

    event_emit(sandbox->sink,
               &(struct audit_event){
                   .kind = EVENT_EXEC,
                   .verdict = VERDICT_DENY,
                   .operation = "exec",
                   .target = program->path,
                   .rule = "baseline:path",
                   .remedy = explain_remedy(&scratch, sandbox->plan->policy, BLY_RULE_DEFAULT,
                                            "--exec", program->grant),
                   .error = arena_printf(&scratch, "%s was found in its place", program->other)});
}

/* The guest's file server could not reach it, which may also be for its mode alone. */
static void report_unreachable(struct sandbox *sandbox, const char *path)
{
    const struct plan *plan = sandbox->plan;

    if (*path == '/' && strlen(path) < PATH_MAX && plan_denies(plan, path) &&
        kernel_events_admit(&sandbox->events))
        report_denied(sandbox, EVENT_FILE, path, decide_path(&plan->table, path, BLY_READ).rule);
}

static int64_t believable(int64_t count)
{
    return MIN(MAX(count, 0), INT32_MAX);
}

static void take_from_guest(struct sandbox *sandbox, const struct frame *frame)
{
    struct guest_counts counts;

    if (frame->type == FRAME_EVENT)
        kernel_events_take_from_guest(&sandbox->events, (struct blob){frame->bytes, frame->size},
                                      sandbox_binding_flags(sandbox));
    if (frame->type == FRAME_MAY_READ)
        report_unreachable(sandbox, frame->bytes);
    if (frame->type != FRAME_COUNTS || frame->size != sizeof(counts))
        return;
    memcpy(&counts, frame->bytes, sizeof(counts));
    sandbox->guest_counts =
        (struct guest_counts){believable(counts.oom_kills), believable(counts.forks_refused),
                              believable(counts.peak_pids), believable(counts.lost_events)};
}

void notice_report(struct sandbox *sandbox, const struct frame *frame)
{
    const char *name = frame->size ? frame->bytes : "";

    if (sandbox->plan->traits->has_guest)
        take_from_guest(sandbox, frame);
    if (frame->type == FRAME_REFUSED && (unsigned)frame->value < REFUSED_COUNT &&
        kernel_events_admit(&sandbox->events))
        report_refused(sandbox, frame->value, name);
    VEC_EACH (program, &sandbox->plan->resolved.shadowed)
        if (frame->type == FRAME_SHADOWED && text_is(path_name(program->path), name) &&
            kernel_events_admit(&sandbox->events))
            report_shadowed(sandbox, program);
}
