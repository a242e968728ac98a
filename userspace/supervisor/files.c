#include "supervisor/files.h"

#include "policy/compile/decide.h"
#include "policy/compile/explain.h"
#include "sandbox/command.h"
#include "sandbox/memory.h"
#include "sandbox/transfer.h"
#include "supervisor/request_log.h"

#define WORKERS_MAX 256
#define LOGGED_PATHS_MAX 32

struct file_judge {
    TAILQ_ENTRY(file_judge) siblings;
    struct supervisor *supervisor;
    struct frame_link link;
    json_t *asker;
    const char *operation; /* null before the request, and once that is in the log */
    char *target;
    json_t *paths; /* the first that it was judged for */
    uint64_t path_count;
};

static void note_path(struct file_judge *judge, const char *path)
{
    char cut[PATH_MAX];

    snprintf(cut, sizeof(cut), "%s", path);
    if (judge->path_count++ < LOGGED_PATHS_MAX)
        json_array_append_new(judge->paths, json_utf8(cut));
}

static void note_request(struct file_judge *judge, const struct frame *request)
{
    static const char *const operations[] = {"read", "write", "rename", "delete", "watch"};
    bool lists = request->type == FRAME_GET && request->value & FILE_NAMES;

    judge->operation = lists ? "list" : operations[request->type - FRAME_GET];
    judge->paths = json_array();
    if (request->type != FRAME_PUT && !judge->target)
        judge->target = strndup(request->bytes, PATH_MAX);
}

static void log_request(struct file_judge *judge, int result)
{
    const char *operation = TAKE(judge->operation);

    if (operation)
        request_log(judge->supervisor,
                    (struct logged_request){
                        judge->asker, operation,
                        judge->target ?: json_string_value(json_array_get(judge->paths, 0)),
                        json_pack("{sO sI}", "paths", judge->paths, "path_count",
                                  (json_int_t)judge->path_count)},
                    result);
}

static void judge_free(struct file_judge *judge)
{
    if (judge->operation)
        log_request(judge, fail(EPIPE, "it ended without a result"));
    json_decref(judge->asker);
    json_decref(judge->paths);
    free(judge->target);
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

    if (frame)
        judge->supervisor->last_used = clock_milliseconds();
    if (frame && frame->type >= FRAME_GET && frame->type <= FRAME_WATCH && !judge->paths) {
        note_request(judge, frame);
    } else if (frame && (frame->type == FRAME_DONE || frame->type == FRAME_FAILED)) {
        log_request(judge, frame_result(frame));
    } else if (frame && frame->type == FRAME_WROTE) {
        result = frame_link_send(&judge->link,
                                 frame_of_result(memory_note_input(sandbox, frame->value)));
    } else if (frame) {
        note_path(judge, frame->bytes);
        result =
            judge_path(sandbox, frame->bytes, frame->type == FRAME_MAY_READ ? BLY_READ : BLY_WRITE);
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
                                 .asker = json_incref(supervisor->asker),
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
