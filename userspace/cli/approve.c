/* `bailey approve`: lists the questions of the caller's sandboxes, and answers them. */
#include <poll.h>
#include <termios.h>
#include <unistd.h>

#include "base/screen.h"
#include "base/text.h"
#include "cli/json_output.h"
#include "cli/remote.h"
#include "cli/target.h"
#include "cli/verbs.h"

#define LOOK_MILLISECONDS 300

/* So long after a question has gone by itself, what is typed may still be meant for it. */
#define STALE_KEYS_MICROSECONDS 1500000

/* One who looks again and again keeps a connection to the agent, and names no trouble twice. */
struct question_source {
    const struct caller *caller;
    const char *prefix; /* of the questions' ids */
    bool watches;
    struct client agent;
};

static void source_close(struct question_source *source)
{
    client_close(&source->agent);
}

/* The agent has no `program`, and gives its sandboxes' policies by name. */
static int take_questions(const struct question_source *source, const json_t *sandbox,
                          json_t *found)
{
    JSON_EACH (question, json_object_get(sandbox, "questions")) {
        if (!text_after(json_member(question, "question") ?: "", source->prefix))
            continue;
        TRY(remote_fill(question,
                        json_pack("{sO* sO*}", "program", json_object_get(sandbox, "program"),
                                  "policy", json_object_get(sandbox, "policy"))));
        NEED(json_array_append(found, question) == 0);
    }
    return 0;
}

static int find_at_agent(struct question_source *source, json_t *found)
{
    json_auto_t *answer = NULL;

    if (source->agent.fd < 0)
        TRY(target_reach_agent(&source->agent));
    if (source->agent.fd < 0)
        return 0;
    TRY(client_request(&source->agent, "List", json_object()));
    TRY(client_reply(&source->agent, &answer));
    JSON_EACH (sandbox, json_object_get(answer, "sandboxes"))
        TRY(take_questions(source, sandbox, found));
    return 0;
}

static int find_questions(struct question_source *source, json_t **out)
{
    SCOPED_ARENA arena = {0};
    SCOPED(targets_close) targets own = {0};
    json_auto_t *found = json_array();

    NEED(found);
    TRY(source->watches ? targets_glance(&arena, source->caller, &own)
                        : targets_find(&arena, source->caller, "", &own));
    VEC_EACH (target, &own)
        TRY(take_questions(source, target->description, found));
    if (find_at_agent(source, found) < 0) {
        if (!source->watches)
            say("%s", error_message());
        client_close(&source->agent);
    }
    *out = TAKE(found);
    return 0;
}

/* The texts of a question are escaped already. */
static const char *field(const json_t *question, const char *key)
{
    return json_member(question, key) ?: "";
}

static int list_questions(struct question_source *source, bool as_json)
{
    json_auto_t *questions = NULL;

    TRY(find_questions(source, &questions));
    if (as_json)
        return json_write(STDOUT_FILENO, TAKE(questions));
    printf("%-16s  %-20s  %-7s  %s\n", "QUESTION", "EXPIRES", "TO", "TARGET");
    JSON_EACH (question, questions)
        printf("%-16s  %.19sZ  %-7s  %s\n", field(question, "question"), field(question, "expires"),
               field(question, "operation"), field(question, "target"));
    return 0;
}

static int send_answer(const struct caller *caller, const char *id, const char *answer,
                       json_t **out)
{
    SCOPED_FREE char *sandbox = strndup(id, strcspn(id, "-"));
    SCOPED_CLIENT(client);

    NEED(sandbox);
    if (!*sandbox || !strchr(id, '-') || id[strspn(id, LETTERS_AND_DIGITS "-")])
        return fail(EINVAL, "'%s' is not a question's id; bailey approve --json lists them", id);
    TRY(target_reach(sandbox, caller, &client));
    TRY(client_request(&client, "Answer",
                       json_pack("{ss ss so sI sI}", "sandbox", sandbox, "question", id, "answer",
                                 json_text(answer), "user", (json_int_t)caller->uid, "group",
                                 (json_int_t)caller->gid)));
    return client_reply(&client, out);
}

static void print_outcome(const char *answer, const json_t *reply)
{
    if (json_member(reply, "policy_file"))
        printf("allowed: %s is now in %s\n", field(reply, "rule"), field(reply, "policy_file"));
    else if (text_is(answer, "deny"))
        printf("denied for this run: %s\n", field(reply, "rule"));
    else
        printf("allowed %s: %s\n", text_is(answer, "once") ? "once" : "for this run",
               field(reply, "rule"));
}

static void show(const json_t *question)
{
    const char *operation = field(question, "operation");
    const char *program = json_member(question, "program");

    printf("\n%s (%s%s) wants to %s ", field(question, "question"), program ? "" : "policy ",
           program ?: field(question, "policy"),
           text_is(operation, "connect")   ? "connect to"
           : text_is(operation, "resolve") ? "look up the records of"
                                           : "send");
    print_coloured(stdout, COLOUR_BOLD, "%s", field(question, "target"));
    printf("\n  once    let through what is waiting now\n"
           "  run     allow %s until the sandbox ends\n",
           field(question, "rule"));
    if (json_member(question, "policy_file"))
        printf("  always  the same, and add it to %s\n", field(question, "policy_file"));
    else
        puts("  always  not possible, since the sandbox has no policy file that bailey can edit");
    puts("  deny    refuse it until the sandbox ends");
}

/* Null for a line that is the start of no answer. */
static const char *answer_in(const char *line)
{
    static const char *const answers[] = {"once", "run", "always", "deny"};
    size_t length = strcspn(line += strspn(line, " \t"), " \t\r\n");

    ARRAY_EACH (answer, answers)
        if (length > 0 && strncasecmp(*answer, line, length) == 0)
            return *answer;
    return NULL;
}

/* Returns 1 with a line, 0 if there is none yet, and -EPIPE at the end of input. */
static int read_line(char *line, size_t size)
{
    if (fflush(stdout) != 0)
        return fail_errno("cannot write to the terminal");
    if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, LOOK_MILLISECONDS) <= 0)
        return 0;
    ssize_t got = read(STDIN_FILENO, line, size - 1);
    if (got <= 0)
        return got < 0 && (errno == EINTR || errno == EAGAIN) ? 0 : -EPIPE;
    line[got] = '\0';
    return 1;
}

static int still_waits(struct question_source *source, const json_t *question)
{
    json_auto_t *questions = NULL;

    TRY(find_questions(source, &questions));
    JSON_EACH (other, questions)
        if (text_is(field(other, "question"), field(question, "question")))
            return 1;
    return 0;
}

/* Whether the line was an answer that has been taken. */
static bool act_on(const struct question_source *source, const json_t *question, const char *line)
{
    const char *answer = answer_in(line);
    json_auto_t *reply = NULL;

    if (answer && send_answer(source->caller, field(question, "question"), answer, &reply) < 0)
        say("%s", error_message());
    if (reply)
        print_outcome(answer, reply);
    return reply;
}

static int prompt(struct question_source *source, const json_t *question)
{
    char line[256];

    /* Keys that were typed before a question was shown do not answer it. */
    tcflush(STDIN_FILENO, TCIFLUSH);
    show(question);
    for (int typed = 1, waits = 1; waits;) {
        if (typed)
            fputs("[o]nce, [r]un, [a]lways or [d]eny? ", stdout);
        TRY(typed = read_line(line, sizeof(line)));
        if (typed && act_on(source, question, line))
            return 0;
        TRY(waits = still_waits(source, question));
    }
    puts("\nthat question no longer waits");
    fflush(stdout);
    usleep(STALE_KEYS_MICROSECONDS);
    return 0;
}

/* The one that expires first, so that a sandbox with many does not keep another's from view. */
static const json_t *most_urgent(const json_t *questions)
{
    const json_t *first = NULL;

    JSON_EACH (question, questions)
        if (!first || strcmp(field(question, "expires"), field(first, "expires")) < 0)
            first = question;
    return first;
}

static int attend(struct question_source *source)
{
    char line[256];
    int result = 0;

    source->watches = true;
    puts("Waiting for questions from sandboxes that run with --ask. Ctrl-D ends.");
    while (result >= 0) {
        json_auto_t *questions = NULL;

        TRY(find_questions(source, &questions));
        const json_t *question = most_urgent(questions);
        if (question)
            putchar('\a');
        result = question ? prompt(source, question) : read_line(line, sizeof(line));
    }
    putchar('\n');
    return result == -EPIPE ? 0 : result;
}

int verb_approve(struct options *options, const struct caller *caller)
{
    SCOPED(source_close)
    struct question_source source = {
        .caller = caller, .prefix = options->words[0] ?: "", .agent.fd = -1};
    json_auto_t *reply = NULL;

    if (options->word_count > 2)
        return fail(EINVAL, "approve takes a question's id and an answer, as in: "
                            "bailey approve ID once");
    if (!options->words[0] || !options->words[1])
        return options->json || !isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO)
                   ? list_questions(&source, options->json)
                   : attend(&source);
    TRY(send_answer(caller, options->words[0], options->words[1], &reply));
    if (options->json)
        return json_write(STDOUT_FILENO, TAKE(reply));
    print_outcome(options->words[1], reply);
    return 0;
}
