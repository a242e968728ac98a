#include "supervisor/snapshots.h"

#include "image/snapshot.h"
#include "policy/flat.h"
#include "sandbox/freezer.h"
#include "sandbox/saver.h"
#include "supervisor/description.h"
#include "supervisor/process.h"
#include "supervisor/request_log.h"

#define TURNS_MAX 256
#define FINISH_MILLISECONDS (10 * 60 * 1000)

enum turn_stage {
    TURN_WAITS,
    TURN_FREEZES, /* and copies */
    TURN_COMMITS,
    TURN_TIDIES, /* it has been answered */
};

struct turn {
    TAILQ_ENTRY(turn) siblings;
    struct supervisor *supervisor;
    json_t *request;
    int channel;
    enum turn_stage stage;
    struct saver saver;
    loop_event *readable;
};

static bool asks_for(const struct turn *turn, const char *op)
{
    return text_is(json_member(turn->request, "op"), op);
}

static void turn_free(struct turn *turn)
{
    TAILQ_REMOVE(&turn->supervisor->turns, turn, siblings);
    loop_event_free(&turn->readable);
    saver_close(&turn->saver);
    fd_close(&turn->channel);
    json_decref(turn->request);
    free(turn);
}

/* A sandbox that cannot be thawed would only wait for its lifetime to end. */
static void thaw_unless_paused(struct supervisor *supervisor)
{
    struct sandbox *sandbox = &supervisor->sandbox;
    uint64_t since = sandbox->frozen_at;

    if (supervisor->paused || !since)
        return;
    if (sandbox_thaw(sandbox) < 0)
        supervisor_end(supervisor, "error", error_message());
    processes_postpone(supervisor, clock_milliseconds() - since);
}

static int set_paused(struct supervisor *supervisor, bool paused, json_t **answer)
{
    if (supervisor->paused != paused)
        sandbox_announce(&supervisor->sandbox, paused                ? "paused"
                                               : supervisor->running ? "executing"
                                                                     : "running");
    supervisor->paused = paused;
    thaw_unless_paused(supervisor);
    NEED(*answer = supervisor_describe(supervisor));
    return 0;
}

/* With no name it is for a fork, which needs all that this sandbox was made from. */
static int adopt(struct turn *turn, json_t *record, json_t **answer)
{
    struct sandbox *sandbox = &turn->supervisor->sandbox;
    const char *name = json_member(record, "name"), *folder = sandbox->plan->caller->cwd;
    json_auto_t *lines = json_array();

    TRY(saver_adopt(sandbox, &turn->saver, record));
    event_emit(sandbox->sink, &(struct audit_event){.kind = EVENT_LIFECYCLE,
                                                    .operation = name ? "snapshot" : "fork",
                                                    .target = name ?: sandbox->id,
                                                    .rule = "baseline:lifetime"});
    if (!name)
        TRY(policy_flatten(sandbox->plan->policy, lines));
    NEED(*answer = name ? snapshot_describe(&sandbox->layers.snapshots, record)
                        : json_pack("{sO sO* sO ss*}", "snapshot", record, "env",
                                    turn->supervisor->environment, "lines", lines, "folder",
                                    text_is(folder, WORKSPACE) ? NULL : folder));
    return 0;
}

static void conclude(struct turn *turn, int result, json_t *answer)
{
    request_log_message(turn->supervisor, json_object_get(turn->request, "asker"), turn->request,
                        result);
    message_answer(turn->channel, result, answer, NULL, 0);
    fd_close(&turn->channel);
    turn->stage = TURN_TIDIES;
    thaw_unless_paused(turn->supervisor);
    turn->supervisor->last_used = clock_milliseconds();
}

/* Returns whether the turn goes on. */
static bool hear_saver(struct turn *turn, int milliseconds)
{
    SCOPED_MESSAGE said = {0};
    json_t *answer = NULL;
    int heard = message_await(turn->saver.helper.socket, milliseconds, &said);
    int result = heard < 0 ? fail_within(heard, "the sandbox's saver") : message_failure(said.json);

    if (turn->stage == TURN_TIDIES)
        return false;
    if (result == 0 && turn->stage == TURN_FREEZES) {
        turn->stage = TURN_COMMITS;
        if (!asks_for(turn, "pause"))
            thaw_unless_paused(turn->supervisor);
        return true;
    }
    if (result == 0)
        result = asks_for(turn, "pause") ? set_paused(turn->supervisor, true, &answer)
                                         : adopt(turn, said.json, &answer);
    conclude(turn, result, answer);
    return heard == 0 && message_answer(turn->saver.helper.socket, 0, NULL, NULL, 0) == 0;
}

static void take_turns(struct supervisor *supervisor);

CALLBACK(on_saver)
{
    struct turn *turn = context;
    struct supervisor *supervisor = turn->supervisor;

    if (hear_saver(turn, 0))
        return;
    turn_free(turn);
    take_turns(supervisor);
}

static int begin(struct turn *turn)
{
    struct supervisor *supervisor = turn->supervisor;
    struct sandbox *sandbox = &supervisor->sandbox;

    if (supervisor->ending || sandbox->init.pid <= 0)
        return fail(EPIPE, "the sandbox is ending");
    if (!sandbox->frozen_at)
        TRY(sandbox_freeze(sandbox));
    TRY(saver_start(sandbox, asks_for(turn, "pause") ? NULL : turn->request, &turn->saver));
    TRY(loop_watch(supervisor->loop, turn->saver.helper.socket, on_saver, turn, &turn->readable));
    turn->stage = TURN_FREEZES;
    return 0;
}

static void take_turns(struct supervisor *supervisor)
{
    LIST_EACH (turn, &supervisor->turns) {
        json_t *answer = NULL;
        int result = turn->stage != TURN_WAITS  ? 0
                     : asks_for(turn, "resume") ? set_paused(supervisor, false, &answer)
                                                : begin(turn);

        if (turn->stage != TURN_WAITS)
            return;
        conclude(turn, result, answer);
        turn_free(turn);
    }
}

int snapshots_request(struct supervisor *supervisor, json_t *request, int *channel)
{
    size_t count = 0;

    LIST_EACH (other, &supervisor->turns)
        count++;
    if (count == TURNS_MAX)
        return fail(EBUSY, "the sandbox has %d snapshots waiting already", TURNS_MAX);
    struct turn *turn = malloc(sizeof(*turn));
    NEED(turn);
    *turn = (struct turn){.supervisor = supervisor,
                          .request = json_incref(request),
                          .channel = fd_take(channel),
                          .saver = {HELPER_NONE, -1}};
    TAILQ_INSERT_TAIL(&supervisor->turns, turn, siblings);
    take_turns(supervisor);
    return 0;
}

void snapshots_close(struct supervisor *supervisor)
{
    LIST_EACH (turn, &supervisor->turns) {
        while (turn->stage >= TURN_COMMITS && hear_saver(turn, FINISH_MILLISECONDS))
            continue;
        if (turn->stage != TURN_TIDIES)
            conclude(turn, fail(EPIPE, "the sandbox ended before it was saved"), NULL);
        turn_free(turn);
    }
}
