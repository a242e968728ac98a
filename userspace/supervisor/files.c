#include "supervisor/files.h"

#include "policy/compile/decide.h"
#include "policy/compile/explain.h"
#include "sandbox/command.h"
#include "sandbox/memory.h"
#include "sandbox/transfer.h"

#define WORKERS_MAX 256

struct file_judge {
    TAILQ_ENTRY(file_judge) siblings;
    struct supervisor *supervisor;
    struct frame_link link;
};

static void judge_free(struct file_judge *judge)
{
    TAILQ_REMOVE(&judge->supervisor->file_judges, judge, siblings);
    judge->supervisor->file_judge_count--;
    frame_link_close(&judge->link);
    free(judge);
}

static int judge_path(const struct sandbox *sandbox, const char *path, enum bly_effect wanted)
{
    struct bly_verdict verdict = decide_path(&sandbox->plan->table, path, wanted);

    if (verdict.allowed)
        return 0;
    const char *rule = explain_rule(sandbox->plan->policy, verdict.rule);
    sandbox_report_copy(sandbox, path, rule);
    return fail(EACCES, "the policy denies %s (%s)", path, rule);
}

/* A worker waits for each answer, so one that asks ahead is not sound. */
static void on_question(void *context, int result, const struct frame *frame)
{
    struct file_judge *judge = context;
    struct sandbox *sandbox = &judge->supervisor->sandbox;

    if (frame) {
        judge->supervisor->last_used = clock_milliseconds();
        if (frame->type == FRAME_WROTE)
            result = memory_note_input(sandbox, frame->value);
        else
            result = judge_path(sandbox, frame->bytes,
                                frame->type == FRAME_MAY_READ ? BLY_READ : BLY_WRITE);
        result = frame_link_send(&judge->link, frame_of_result(result));
    }
    if (result < 0 || frame_link_is_behind(&judge->link))
        judge_free(judge);
}

int files_open(struct supervisor *supervisor)
{
    uint64_t budget = supervisor->sandbox.plan->limits.disk;
    int streams[2];

    if (supervisor->file_judge_count == WORKERS_MAX)
        return fail(EBUSY, "the sandbox has %d requests for files open already", WORKERS_MAX);
    TRY(supervisor_check_runs(supervisor));
    TRY(memory_make_room(&supervisor->sandbox, MEMORY_FOR_FILES, supervisor_is_idle(supervisor)));
    TRY(sandbox_open_streams(
        &supervisor->sandbox,
        (struct frame){.type = FRAME_FILES, .size = sizeof(budget), .bytes = (char *)&budget},
        streams, 2));
    SCOPED_FD client = streams[0];
    SCOPED_FD questions = streams[1];
    struct file_judge *judge = malloc(sizeof(*judge));
    NEED(judge);
    *judge = (struct file_judge){.supervisor = supervisor,
                                 .link = {.on_frame = on_question, .context = judge}};
    TAILQ_INSERT_TAIL(&supervisor->file_judges, judge, siblings);
    supervisor->file_judge_count++;

    int result = frame_link_open(&judge->link, supervisor->loop, fd_take(&questions));
    if (result < 0)
        judge_free(judge);
    return result < 0 ? result : fd_take(&client);
}

void files_close(struct supervisor *supervisor)
{
    LIST_EACH (judge, &supervisor->file_judges)
        judge_free(judge);
}
