#include "supervisor/questions.h"

#include <inttypes.h>

#include "base/json.h"
#include "base/shell_word.h"
#include "netrules/topic.h"
#include "sandbox/update.h"
#include "supervisor/policy_file.h"
#include "supervisor/terminal.h"

#define HOW_TO_ANSWER "run 'bailey approve' in another terminal"

static void changed(const struct supervisor *supervisor)
{
    if (supervisor->host.on_change && !supervisor->ending)
        supervisor->host.on_change(supervisor->host.context);
}

static void announce(struct supervisor *supervisor, const json_t *question, enum verdict verdict,
                     const char *operation)
{
    const char *id = json_member(question, "question");
    char rule[64], remedy[128];

    snprintf(rule, sizeof(rule), "question %s", id);
    snprintf(remedy, sizeof(remedy), "bailey approve %s once", id);
    /* The host is told first, so that whoever sees the event finds the list as it now is. */
    changed(supervisor);
    event_emit(&supervisor->own_events,
               &(struct audit_event){.kind = EVENT_APPROVAL,
                                     .verdict = verdict,
                                     .operation = operation,
                                     .target = json_member(question, "target"),
                                     .rule = rule,
                                     .remedy = verdict == VERDICT_ASK ? remedy : NULL});
}

/* An agent's sandbox has no user at its standard error. */
static void tell_user(struct supervisor *supervisor, const char *target)
{
    SCOPED_FREE char *sentence = NULL;

    if (supervisor->host.on_link || supervisor->has_told_of_questions ||
        asprintf(&sentence, "%s waits for your answer; " HOW_TO_ANSWER, target) < 0)
        return;
    supervisor->has_told_of_questions = true;
    terminal_say(supervisor->terminal, sentence, "a question waits; " HOW_TO_ANSWER);
}

static json_t *time_after(uint64_t milliseconds)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return json_time(timespec_of(nanoseconds(now) / 1000000 + milliseconds));
}

static json_t *find_policy_file(const struct supervisor *supervisor)
{
    SCOPED_ARENA arena = {0};
    const char *path;

    return policy_file_find(&arena, supervisor->sandbox.plan, &path) < 0 ? NULL : json_text(path);
}

/* The gateway reads hostile bytes, so its word is checked. No id is ever used for two questions. */
static int open_question(struct supervisor *supervisor, uint64_t number,
                         const struct audit_event *event)
{
    const struct sandbox *sandbox = &supervisor->sandbox;

    if (number <= supervisor->last_question ||
        json_array_size(supervisor->questions) >= QUESTIONS_MAX || !event->remedy ||
        !text_has_word("resolve connect request", ' ', event->operation))
        return fail(EBADMSG, "it is malformed");
    TRY(topic_check_rule(event->remedy));
    json_auto_t *question = json_pack(
        "{so sI ss ss so ss so* so}", "question", json_sprintf("%s-%" PRIu64, sandbox->id, number),
        "number", (json_int_t)number, "sandbox", sandbox->id, "operation", event->operation,
        "target", json_string_nocheck(event->target), "rule", event->remedy, "policy_file",
        find_policy_file(supervisor), "expires", time_after(sandbox->network.settings.ask_time));
    NEED(json_array_append(supervisor->questions, question) == 0);
    supervisor->last_question = number;
    announce(supervisor, question, VERDICT_ASK, event->operation);
    tell_user(supervisor, event->target);
    return 0;
}

static void close_question(struct supervisor *supervisor, uint64_t number, enum verdict verdict,
                           const char *how)
{
    for (size_t i = 0; i < json_array_size(supervisor->questions); i++) {
        json_auto_t *question = json_incref(json_array_get(supervisor->questions, i));

        if (json_count(question, "number") == number) {
            json_array_remove(supervisor->questions, i);
            announce(supervisor, question, verdict, how);
        }
    }
}

void questions_note(struct supervisor *supervisor, const struct audit_event *event)
{
    uint64_t number = strtoull(event->rule, NULL, 10);

    if (!event->operation || !supervisor->sandbox.network.settings.ask_time)
        return;
    if (event->verdict != VERDICT_ASK) {
        if (text_has_word("timeout update end", ' ', event->operation))
            close_question(supervisor, number, event->verdict, event->operation);
    } else if (open_question(supervisor, number, event) < 0) {
        say("a question of the gateway's cannot be put to you: %s", error_message());
    }
}

json_t *questions_describe(const struct supervisor *supervisor)
{
    json_auto_t *list = json_array();

    if (supervisor->sandbox.network.events < 0)
        return TAKE(list);
    JSON_EACH (question, supervisor->questions) {
        json_t *shown = json_copy(question);

        if (json_array_append_new(list, shown) < 0 || json_object_del(shown, "number") < 0 ||
            json_object_set_new(shown, "target", json_text(json_member(question, "target"))) < 0)
            return NULL;
    }
    return TAKE(list);
}

static int allow_for_run(struct supervisor *supervisor, const json_t *question)
{
    json_auto_t *lines = json_pack("[{ss ss so}]", "key", rule_kind_key(RULE_NET_ALLOW), "value",
                                   json_member(question, "rule"), "origin",
                                   json_sprintf("question %s", json_member(question, "question")));

    NEED(lines);
    return sandbox_update(&supervisor->sandbox, lines, true);
}

/* Only root can reach a supervisor that is root, and under sudo it names the user behind it. */
static struct file_access answering_user(const struct caller *caller, const json_t *request)
{
    if (caller->privileged && json_count(request, "user"))
        return (struct file_access){json_count(request, "user"), json_count(request, "group")};
    return (struct file_access){caller->uid, caller->gid};
}

static int prepare_edit(const struct plan *plan, const json_t *request, const char *rule,
                        struct policy_edit *edit)
{
    int result = policy_edit_prepare(edit, plan, answering_user(plan->caller, request), rule);

    if (result == 0)
        return 0;
    return fail(-result,
                "%s, so the rule cannot be kept. Answer 'run', and next time add --allow %s, or "
                "put that in net.allow of a file that you give with -p",
                error_message(), shell_word(&edit->arena, rule) ?: rule);
}

static int settle(struct supervisor *supervisor, const json_t *question, const char *answer)
{
    uint64_t number = json_count(question, "number");
    bool allows = !text_is(answer, "deny");

    /* The gateway closes a question that its rules come to decide. */
    TRY(text_has_word("run always", ' ', answer)
            ? allow_for_run(supervisor, question)
            : network_answer(&supervisor->sandbox.network, number, allows));
    close_question(supervisor, number, allows ? VERDICT_ALLOW : VERDICT_DENY, answer);
    return 0;
}

int questions_answer(struct supervisor *supervisor, const json_t *request, json_t **out)
{
    const char *id = json_member(request, "question") ?: "",
               *answer = json_member(request, "answer") ?: "";
    json_auto_t *question = NULL;
    SCOPED_POLICY_EDIT(edit);

    if (!text_has_word("once run always deny", ' ', answer))
        return fail(EINVAL, "an answer is once, run, always or deny, and not '%.32s'", answer);
    network_catch_up(&supervisor->sandbox.network);
    JSON_EACH (waiting, supervisor->questions)
        if (text_is(json_member(waiting, "question"), id))
            question = json_incref(waiting);
    if (!question)
        return fail(ESRCH, "no question %.64s waits; it may have been answered, or run out of time",
                    id);
    const char *rule = json_member(question, "rule");
    if (text_is(answer, "always"))
        TRY(prepare_edit(supervisor->sandbox.plan, request, rule, &edit));
    TRY(settle(supervisor, question, answer));
    int result = edit.fd < 0 ? 0 : policy_edit_commit(&edit);
    if (result < 0)
        return fail_within(result, "%s is allowed for this run only", rule);
    NEED(*out = json_pack("{ss so*}", "rule", rule, "policy_file", json_text(edit.path)));
    return 0;
}
