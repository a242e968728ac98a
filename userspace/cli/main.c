#include <signal.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/limit.h"
#include "base/text.h"
#include "cli/verbs.h"
#include "sandbox/exit_codes.h"

struct verb {
    const char *name, *second; /* "policy" and "why" */
    int (*run)(struct options *options, const struct caller *caller);
    unsigned groups;
    const char *arguments, *summary, *example;
};

static const struct verb verbs[] = {
    {"run", "", verb_run, OPTIONS_POLICY | OPTIONS_RUN, "-- COMMAND...",
     "run a command in a fresh sandbox", "run --write . --deny '**/.env' -- make test"},
    {"doctor", "", verb_doctor, OPTIONS_QUERY, "",
     "say what this host can enforce, and how to get the rest", "doctor"},
    {"policy", "check", verb_policy_check, OPTIONS_POLICY | OPTIONS_QUERY, "[FILE...]",
     "check a policy, and say how far this host holds it", "policy check policy.yaml"},
    {"policy", "why", verb_policy_why, OPTIONS_POLICY | OPTIONS_QUERY,
     "read|write|exec|connect TARGET", "say whether a policy allows something, and by which rule",
     "policy why -p policy.yaml read ./.env"},
    {"review", "list", verb_review_list, OPTIONS_QUERY, "",
     "list the tasks whose changes wait for review", "review list"},
    {"review", "diff", verb_review_diff, OPTIONS_QUERY, "[ID]",
     "show a task's changes; the latest by default", "review diff"},
    {"review", "apply", verb_review_apply, OPTIONS_QUERY, "[ID]", "make them in your folders",
     "review apply 3f9a"},
    {"review", "discard", verb_review_discard, OPTIONS_QUERY, "[ID]", "throw them away",
     "review discard"},
    {"verify", "", verb_verify, OPTIONS_VERIFY | OPTIONS_QUERY, "",
     "prove each boundary on this host", "verify --substrate gvisor"},
    {"create", "", verb_create, OPTIONS_POLICY | OPTIONS_CREATE | OPTIONS_QUERY, "",
     "get a sandbox from the agent, and print its id; -p NAME is an installed policy",
     "create --memory 256M"},
    {"exec", "", verb_exec, OPTIONS_EXEC, "ID -- COMMAND...", "run a command in such a sandbox",
     "exec 3f9a -- python3 plot.py"},
    {"cp", "", verb_cp, OPTIONS_QUERY, "PATH ID:PATH | ID:PATH PATH",
     "copy files into its /workspace, or out", "cp 3f9a:plot.png ."},
    {"rm", "", verb_rm, OPTIONS_QUERY, "ID...", "remove it", "rm 3f9a"},
    {"mcp", "", verb_mcp, OPTIONS_POLICY | OPTIONS_MCP, "",
     "serve a sandbox to a model, as an MCP server", "mcp --allow example.com"},
    {"ps", "", verb_ps, OPTIONS_QUERY, "", "list your running sandboxes", "ps"},
    {"events", "", verb_events, OPTIONS_QUERY | OPTIONS_EVENTS, "[ID]",
     "follow the events of a running sandbox, or of all", "events --json"},
    {"update", "", verb_update, OPTIONS_POLICY, "ID",
     "add rules to a running sandbox, or with -p replace its policy",
     "update 3f9a --allow example.com"},
    {"hook", "", verb_hook, OPTIONS_POLICY | OPTIONS_HOOK, "",
     "bind a policy to a container, as an OCI hook", "hook -p /etc/bailey/container.yaml"},
    {"unpin", "", verb_unpin, OPTIONS_QUERY, "", "remove bailey's programs from the kernel",
     "unpin"},
};

static void print_verbs(FILE *stream)
{
    fprintf(stream, "bailey runs code that nobody trusts.\n\nUsage: bailey VERB [options]\n\n");
    ARRAY_EACH (verb, verbs)
        fprintf(stream, "  %s %-*s %s\n", verb->name, 13 - (int)strlen(verb->name), verb->second,
                verb->summary);
    fprintf(stream, "\n'bailey VERB --help' lists a verb's options.\n");
}

static void print_help(const struct verb *verb)
{
    printf("Usage: bailey %s%s%s [options] %s\n\nWhat it does: %s.\n\n", verb->name,
           *verb->second ? " " : "", verb->second, verb->arguments, verb->summary);
    options_print_help(stdout, verb->groups);
    printf("\nExample: bailey %s\n", verb->example);
}

static int run_verb(const struct verb *verb, int argc, char **argv)
{
    SCOPED_ARENA arena = {0};
    struct options options = {.policy.arena = &arena};
    struct caller caller;

    TRY(options_parse(&options, verb->groups, argc, argv));
    if (options.help) {
        print_help(verb);
        return 0;
    }
    if (options.word_count && !*verb->arguments)
        return fail(EINVAL, "%s takes no arguments", verb->name);
    TRY(caller_identify(&arena, &caller));
    return verb->run(&options, &caller);
}

static int dispatch(int argc, char **argv)
{
    struct spelling spelling = {.typed = argv[0]};

    if (text_is(argv[0], "--version")) {
        puts("bailey " BAILEY_VERSION);
        return 0;
    }
    if (text_has_word("help --help -h", ' ', argv[argc == 2 && text_is(argv[0], "policy")])) {
        print_verbs(stdout);
        return 0;
    }
    ARRAY_EACH (verb, verbs) {
        int words = *verb->second ? 2 : 1;

        spelling_offer(&spelling, verb->name);
        if (text_is(verb->name, argv[0]) &&
            (words == 1 || (argc > 1 && text_is(verb->second, argv[1]))))
            return run_verb(verb, argc - words, argv + words);
    }
    if (text_is(argv[0], "policy"))
        return fail(EINVAL, "policy needs 'check' or 'why'");
    return fail(EINVAL, "unknown verb '%s'; did you mean '%s'?", argv[0], spelling.nearest);
}

/* If a standard stream is closed, the next file opened would take its place. */
static bool fill_standard_streams(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return false;
    return true;
}

int main(int argc, char **argv)
{
    if (!fill_standard_streams())
        return EXIT_REFUSED;
    if (argc < 2) {
        print_verbs(stderr);
        return EXIT_REFUSED;
    }
    /* If this were ignored, as a caller may leave it, children could not be waited for. */
    signal(SIGCHLD, SIG_DFL);
    descriptor_limit_raise();

    int status = dispatch(argc - 1, argv + 1);
    if (status >= 0 && fflush(stdout) != 0)
        status = fail_errno("cannot write the answer");
    if (status < 0)
        say("%s", error_message());
    return status < 0 ? EXIT_REFUSED : status;
}
