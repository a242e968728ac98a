#include "gateway/approval.h"

#include <inttypes.h>
#include <sys/param.h>

#include "gateway/report.h"

/* So many questions may be asked in a row, and then one more for each interval that passes. */
#define BURST 20
#define INTERVAL_MILLISECONDS 6000

#define DENIALS_KEPT 256
#define DATAGRAM_MILLISECONDS 2000

struct open_question {
    TAILQ_ENTRY(open_question) siblings;
    struct arena arena;
    struct gateway *gateway;
    uint64_t number;
    struct topic topic;
    const char *target, *rule;
    enum approval answer; /* one that is kept for later attempts; APPROVAL_NONE while it waits */
    loop_event *deadline;
    LIST_HEAD(, asker) askers;
};

struct approvals {
    uint64_t patience, last_number;
    uint64_t rested_at; /* when a whole burst may be asked again */
    TAILQ_HEAD(, open_question) questions;
};

int approvals_open(struct gateway *gateway, uint64_t patience)
{
    if (patience == 0)
        return 0;
    NEED(gateway->approvals = arena_alloc(&gateway->arena, 1, sizeof(*gateway->approvals)));
    gateway->approvals->patience = patience;
    TAILQ_INIT(&gateway->approvals->questions);
    return 0;
}

bool approval_is_possible(const struct gateway *gateway, const struct topic *topic)
{
    return gateway->approvals && !gateway->audits && !gateway_is_spent(gateway) &&
           topic_is_undecided(&gateway->egress, topic);
}

static void question_free(struct open_question *question)
{
    struct arena arena = question->arena;

    TAILQ_REMOVE(&question->gateway->approvals->questions, question, siblings);
    loop_event_free(&question->deadline);
    arena_free(&arena);
}

/* supervisor/questions.c reads these, and makes the events that users see. */
static void tell_supervisor(const struct open_question *question, enum verdict verdict,
                            const char *operation)
{
    char number[24];

    snprintf(number, sizeof(number), "%" PRIu64, question->number);
    report_event(question->gateway, &(struct audit_event){.kind = EVENT_APPROVAL,
                                                          .verdict = verdict,
                                                          .operation = operation,
                                                          .target = question->target,
                                                          .rule = number,
                                                          .remedy = question->rule});
}

void asker_cancel(struct asker *asker)
{
    if (TAKE(asker->question))
        LIST_REMOVE(asker, link);
}

void asker_doubt_soon(struct asker *asker)
{
    asker->doubted_from = clock_milliseconds() + DATAGRAM_MILLISECONDS;
}

void asker_leave(struct asker *asker)
{
    static const enum event_kind kinds[] = {[TOPIC_LOOKUP] = EVENT_DNS,
                                            [TOPIC_CONNECTION] = EVENT_CONNECT,
                                            [TOPIC_REQUEST] = EVENT_HTTP};
    const struct open_question *question = asker->question;
    struct refusal refusal;

    if (!question)
        return;
    refusal_deny(&refusal, approval_explain(APPROVAL_UNANSWERED, RULING_DEFAULT), question->rule,
                 "the program gave up before there was an answer");
    report_refusal(question->gateway, kinds[question->topic.kind],
                   topic_operation(&question->topic), question->target, &refusal);
    asker_cancel(asker);
}

/* Returns whether some asker's client is sure to have been there. */
static bool release_askers(struct open_question *question, enum approval outcome)
{
    bool heard = false;

    for (struct asker *asker; (asker = LIST_FIRST(&question->askers));) {
        heard |= !asker->doubted_from || clock_milliseconds() < asker->doubted_from;
        asker->outcome = outcome;
        asker_cancel(asker);
        wake(asker->wakeup);
    }
    return heard;
}

static void close_unanswered(struct open_question *question, enum approval outcome,
                             enum verdict verdict, const char *why)
{
    if (question->answer == APPROVAL_NONE)
        tell_supervisor(question, verdict, why);
    release_askers(question, outcome);
    question_free(question);
}

CALLBACK(on_deadline)
{
    close_unanswered(context, APPROVAL_UNANSWERED, VERDICT_DENY, "timeout");
}

static size_t count_with(const struct approvals *approvals, enum approval answer)
{
    size_t count = 0;

    LIST_EACH (question, &approvals->questions)
        count += question->answer == answer;
    return count;
}

static bool take_turn(struct approvals *approvals)
{
    uint64_t now = clock_milliseconds();
    uint64_t rested_at = MAX(approvals->rested_at, now) + INTERVAL_MILLISECONDS;

    if (count_with(approvals, APPROVAL_NONE) == QUESTIONS_MAX ||
        rested_at > now + (uint64_t)BURST * INTERVAL_MILLISECONDS)
        return false;
    approvals->rested_at = rested_at;
    return true;
}

static int describe(struct open_question *question, const char *target, const char *rule)
{
    struct topic *topic = &question->topic;
    const char **texts[] = {&question->target, &question->rule, &topic->name, &topic->method};

    question->target = target;
    question->rule = rule;
    ARRAY_EACH (text, texts)
        if (**text)
            NEED(**text = arena_strdup(&question->arena, **text));
    if (topic->path)
        NEED(topic->path = arena_strndup(&question->arena, topic->path, strcspn(topic->path, "?")));
    NEED(question->deadline = evtimer_new(question->gateway->loop, on_deadline, question));
    return 0;
}

/* Null past a limit, and when out of memory. */
static struct open_question *question_new(struct gateway *gateway, const struct topic *topic,
                                          const char *target, const char *rule)
{
    struct approvals *approvals = gateway->approvals;
    struct arena arena = {0};
    struct open_question *question =
        take_turn(approvals) ? arena_alloc(&arena, 1, sizeof(*question)) : NULL;

    if (!question)
        return NULL;
    *question = (struct open_question){
        .arena = arena, .gateway = gateway, .number = ++approvals->last_number, .topic = *topic};
    TAILQ_INSERT_TAIL(&approvals->questions, question, siblings);
    if (describe(question, target, rule) < 0) {
        question_free(question);
        return NULL;
    }
    timer_set(question->deadline, approvals->patience);
    tell_supervisor(question, VERDICT_ASK, topic_operation(topic));
    return question;
}

static struct open_question *find_equal(const struct approvals *approvals,
                                        const struct topic *topic, const char *target)
{
    LIST_EACH (question, &approvals->questions)
        if (question->topic.kind == topic->kind && text_is(question->target, target))
            return question;
    return NULL;
}

bool approval_awaits(struct gateway *gateway, const struct topic *topic, const char *target,
                     struct asker *asker, loop_event *wakeup)
{
    char rule[REMEDY_SIZE];

    if (asker->question || asker->outcome != APPROVAL_NONE)
        return asker->question;
    /* A target that was cut short would not show the user all that they allow. */
    if (!approval_is_possible(gateway, topic) || strlen(target) >= TARGET_SIZE - 1 ||
        topic_write_rule(&gateway->egress, topic, rule) < 0)
        return false;
    struct open_question *question =
        find_equal(gateway->approvals, topic, target) ?: question_new(gateway, topic, target, rule);

    asker->outcome = question ? question->answer : APPROVAL_TOO_MANY;
    if (asker->outcome == APPROVAL_GIVEN)
        question_free(question);
    if (asker->outcome != APPROVAL_NONE)
        return false;
    asker->question = question;
    asker->wakeup = wakeup;
    LIST_INSERT_HEAD(&question->askers, asker, link);
    return true;
}

struct ruling approval_explain(enum approval outcome, struct ruling ruling)
{
    static const char *const reasons[] = {
        [APPROVAL_DENIED] = "the policy does not allow this, and the user denied it when asked",
        [APPROVAL_UNANSWERED] = "the policy does not allow this, and nobody approved it in time",
        [APPROVAL_TOO_MANY] = "the policy does not allow this, and the user was asked too much",
    };

    if (ruling_is_default(ruling) && reasons[outcome])
        ruling.reason = reasons[outcome];
    return ruling;
}

/* A denial is kept, so that a client which retries does not ask again. The oldest makes room. */
static void keep_denial(struct open_question *denied)
{
    struct approvals *approvals = denied->gateway->approvals;

    event_del(denied->deadline);
    if (count_with(approvals, APPROVAL_DENIED) <= DENIALS_KEPT)
        return;
    LIST_EACH (question, &approvals->questions) {
        if (question->answer == APPROVAL_DENIED) {
            question_free(question);
            return;
        }
    }
}

static void settle(struct open_question *question, enum approval answer)
{
    bool heard = release_askers(question, answer);

    question->answer = answer;
    if (answer == APPROVAL_DENIED)
        keep_denial(question);
    else if (heard)
        question_free(question);
    else
        timer_set(question->deadline, question->gateway->approvals->patience);
}

int approval_answer(struct gateway *gateway, uint64_t number, bool allows)
{
    if (!gateway->approvals)
        return fail(ESRCH, "this sandbox asks no questions");
    LIST_EACH (question, &gateway->approvals->questions) {
        if (question->number == number && question->answer == APPROVAL_NONE) {
            settle(question, allows ? APPROVAL_GIVEN : APPROVAL_DENIED);
            return 0;
        }
    }
    return fail(ESRCH, "the question has just run out of time");
}

void approvals_review(struct gateway *gateway)
{
    if (!gateway->approvals)
        return;
    LIST_EACH (question, &gateway->approvals->questions)
        if (!topic_is_undecided(&gateway->egress, &question->topic))
            close_unanswered(question, APPROVAL_NONE,
                             topic_is_allowed(&gateway->egress, &question->topic) ? VERDICT_ALLOW
                                                                                  : VERDICT_DENY,
                             "update");
}

void approvals_close(struct gateway *gateway)
{
    if (!gateway->approvals)
        return;
    LIST_EACH (question, &gateway->approvals->questions)
        close_unanswered(question, APPROVAL_UNANSWERED, VERDICT_DENY, "end");
    gateway->approvals = NULL;
}
