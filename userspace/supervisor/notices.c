#include "supervisor/notices.h"

#include "base/text.h"
#include "policy/compile/explain.h"

#define RUN_OUTSIDE "run that step outside the sandbox"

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

void notice_report(const struct sandbox *sandbox, const struct frame *frame)
{
    const char *name = frame->size ? frame->bytes : "";

    if (frame->type == FRAME_REFUSED && (unsigned)frame->value < REFUSED_COUNT)
        report_refused(sandbox, frame->value, name);
    VEC_EACH (program, &sandbox->plan->resolved.shadowed)
        if (frame->type == FRAME_SHADOWED && text_is(path_name(program->path), name))
            report_shadowed(sandbox, program);
}
