#include <signal.h>
#include <unistd.h>

#include "base/exit_codes.h"
#include "base/fd.h"
#include "base/limit.h"
#include "base/screen.h"
#include "base/text.h"
#include "cli/verbs.h"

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
    {"policy", "init", verb_policy_init, OPTIONS_POLICY | OPTIONS_INIT, "",
     "write a first policy for the project in this folder",
     "policy init --code model --use anthropic"},
    {"policy", "learn", verb_policy_learn, OPTIONS_POLICY | OPTIONS_LEARN,
     "-- COMMAND... | --from FILE", "write a policy from what a run uses, or from its events",
     "policy learn -o bailey.yaml -- python3 -m pytest"},
    {"policy", "check", verb_policy_check, OPTIONS_POLICY | OPTIONS_QUERY, "[FILE...]",
     "check a policy, and say how far this host holds it", "policy check policy.yaml"},
    {"policy", "why", verb_policy_why, OPTIONS_POLICY | OPTIONS_WHY | OPTIONS_QUERY,
     "read|write|exec|connect TARGET | METHOD URL",
     "say whether a policy allows something, and by which rule",
     "policy why -p policy.yaml read ./.env"},
    {"policy", "test", verb_policy_test, OPTIONS_POLICY | OPTIONS_WHY | OPTIONS_QUERY, "[FILE...]",
     "check the tests that a policy holds", "policy test bailey.yaml"},
    {"policy", "diff", verb_policy_diff, OPTIONS_DIFF | OPTIONS_QUERY, "OLD NEW",
     "say what a new policy widens and narrows", "policy diff old.yaml bailey.yaml"},
    {"policy", "presets", verb_policy_presets, OPTIONS_QUERY, "[PRESET]",
     "list the presets, or print one", "policy presets python"},
    {"policy", "schema", verb_policy_schema, OPTIONS_QUERY, "",
     "print the JSON Schema of a policy, for an editor", "policy schema >bailey.schema.json"},
    {"review", "list", verb_review_list, OPTIONS_QUERY, "",
     "list the tasks whose changes wait for review", "review list"},
    {"review", "diff", verb_review_diff, OPTIONS_QUERY, "[ID] [PATH...]",
     "show a task's changes; the latest by default", "review diff"},
    {"review", "apply", verb_review_apply, OPTIONS_QUERY, "[ID] [PATH...]",
     "make them, or those at some paths, in your folders", "review apply 3f9a"},
    {"review", "discard", verb_review_discard, OPTIONS_QUERY, "[ID]", "throw them away",
     "review discard"},
    {"home", "list", verb_home_list, OPTIONS_QUERY, "", "list the private homes that last",
     "home list"},
    {"home", "remove", verb_home_remove, OPTIONS_QUERY, "NAME...",
     "remove one, with its conversations and caches", "home remove work"},
    {"image", "pull", verb_image_pull, OPTIONS_PULL | OPTIONS_IMAGE | OPTIONS_QUERY, "NAME...",
     "download an image from its registry", "image pull python:3.12"},
    {"image", "list", verb_image_list, OPTIONS_IMAGE | OPTIONS_QUERY, "",
     "list the images in the cache", "image list"},
    {"image", "rm", verb_image_rm, OPTIONS_IMAGE | OPTIONS_QUERY, "NAME...", "remove one",
     "image rm python:3.12"},
    {"image", "prune", verb_image_prune, OPTIONS_PRUNE | OPTIONS_IMAGE | OPTIONS_QUERY, "",
     "remove those that came from files and are not in use", "image prune --all"},
    {"verify", "", verb_verify, OPTIONS_VERIFY | OPTIONS_QUERY, "",
     "prove each boundary on this host", "verify --substrate gvisor"},
    {"create", "", verb_create, OPTIONS_POLICY | OPTIONS_CREATE | OPTIONS_QUERY, "",
     "get a sandbox from the agent, and print its id; -p NAME is an installed policy",
     "create --memory 256M"},
    {"exec", "", verb_exec, OPTIONS_EXEC, "ID -- COMMAND...",
     "run a command in a sandbox that is running", "exec 3f9a -- python3 plot.py"},
    {"attach", "", verb_attach, OPTIONS_FOLLOW, "ID PROCESS",
     "join a detached command, from its recent output to its exit status", "attach 3f9a 1"},
    {"kill", "", verb_kill, OPTIONS_KILL, "ID PROCESS",
     "end a command, and all that it has started", "kill 3f9a 1"},
    {"cp", "", verb_cp, OPTIONS_CP | OPTIONS_QUERY, "PATH ID:PATH | ID:PATH PATH",
     "copy files into a sandbox, or out", "cp 3f9a:plot.png ."},
    {"file", "read", verb_file_read, OPTIONS_HELP, "ID PATH", "print a file of a sandbox",
     "file read 3f9a src/main.py"},
    {"file", "write", verb_file_write, OPTIONS_HELP, "ID PATH", "write standard input to one",
     "file write 3f9a src/main.py <main.py"},
    {"file", "list", verb_file_list, OPTIONS_TREE | OPTIONS_QUERY, "ID [PATH]",
     "list a folder; /workspace by default", "file list -r 3f9a src"},
    {"file", "stat", verb_file_stat, OPTIONS_QUERY, "ID PATH",
     "show a path's kind, mode, size and time", "file stat --json 3f9a out.csv"},
    {"file", "rename", verb_file_rename, OPTIONS_HELP, "ID PATH PATH", "rename a file or folder",
     "file rename 3f9a draft.md final.md"},
    {"file", "remove", verb_file_remove, OPTIONS_TREE, "ID PATH", "remove a file or folder",
     "file remove -r 3f9a build"},
    {"file", "watch", verb_file_watch, OPTIONS_TREE | OPTIONS_QUERY, "ID [PATH]",
     "print changes as they happen", "file watch -r 3f9a src"},
    {"snapshot", "list", verb_snapshot_list, OPTIONS_QUERY, "", "list your snapshots",
     "snapshot list"},
    {"snapshot", "rm", verb_snapshot_rm, OPTIONS_QUERY, "NAME...", "remove one",
     "snapshot rm built"},
    {"snapshot", "", verb_snapshot, OPTIONS_QUERY, "ID NAME",
     "keep a sandbox's files as they are now, for --from", "snapshot 3f9a built"},
    {"fork", "", verb_fork, OPTIONS_FORK | OPTIONS_QUERY, "ID",
     "make a sandbox with the files and policy of another, and print its id", "fork 3f9a"},
    {"pause", "", verb_pause, OPTIONS_QUERY, "ID", "freeze a sandbox's processes", "pause 3f9a"},
    {"resume", "", verb_resume, OPTIONS_QUERY, "ID", "let them go on", "resume 3f9a"},
    {"rm", "", verb_rm, OPTIONS_QUERY, "ID...", "remove a sandbox", "rm 3f9a"},
    {"mcp", "", verb_mcp, OPTIONS_POLICY | OPTIONS_MCP, "",
     "serve a sandbox to a model, as an MCP server", "mcp --allow example.com"},
    {"ps", "", verb_ps, OPTIONS_PS | OPTIONS_QUERY, "[ID]",
     "list your running sandboxes, or the commands in one", "ps --label job=42"},
    {"events", "", verb_events, OPTIONS_QUERY | OPTIONS_FOLLOW, "[ID]",
     "follow the events of a running sandbox, or of all", "events --json"},
    {"update", "", verb_update, OPTIONS_POLICY | OPTIONS_UPDATE, "ID",
     "add rules, ports or labels to a running sandbox, or with -p replace its policy",
     "update 3f9a --allow example.com"},
    {"approve", "", verb_approve, OPTIONS_QUERY, "[QUESTION [once|run|always|deny]]",
     "answer the questions of sandboxes that run with --ask", "approve 3f9a51c07be2-1 once"},
    {"audit", "verify", verb_audit_verify, OPTIONS_AUDIT | OPTIONS_QUERY, "[FILE]",
     "find an edit, a gap or a cut in the agent's audit log",
     "audit verify /var/lib/baileyd/audit.jsonl"},
    {"hook", "", verb_hook, OPTIONS_POLICY | OPTIONS_HOOK, "",
     "bind a policy to a container, as an OCI hook", "hook -p /etc/bailey/container.yaml"},
    {"unpin", "", verb_unpin, OPTIONS_QUERY, "", "remove bailey's programs from the kernel",
     "unpin"},
};

/* scripts/make-manuals makes the manual pages and completions from what these two print. */
static void print_verbs(FILE *stream, const char *only)
{
    fputs("bailey runs code that nobody trusts.\n\n", stream);
    print_coloured(stream, COLOUR_BOLD, "Usage:");
    fputs(" bailey VERB [options]\n\n", stream);
    ARRAY_EACH (verb, verbs)
        if (!only || text_is(verb->name, only))
            fprintf(stream, "  %s %-*s  %s\n", verb->name, 13 - (int)strlen(verb->name),
                    verb->second, verb->summary);
    fputs("\n'bailey VERB --help' lists a verb's options, with an example.\n", stream);
}

static void print_help(const struct verb *verb)
{
    print_coloured(stdout, COLOUR_BOLD, "Usage:");
    printf(" bailey %s%s%s [options]%s%s\n\nWhat it does: %s.\n\n", verb->name,
           *verb->second ? " " : "", verb->second, *verb->arguments ? " " : "", verb->arguments,
           verb->summary);
    options_print_help(stdout, verb->groups);
    print_coloured(stdout, COLOUR_BOLD, "\nExample:");
    printf(" bailey %s\n", verb->example);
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
        return fail(EINVAL, "%s takes no arguments", *verb->second ? verb->second : verb->name);
    TRY(caller_identify(&arena, &caller));
    return verb->run(&options, &caller);
}

static bool asks_for_help(const char *word)
{
    return word && text_has_word("help --help -h", ' ', word);
}

/* For a first word, such as "policy", that has no second which is known. */
static int dispatch_group(const char *name, const char *second, bool help)
{
    struct spelling spelling = {.typed = second};

    if (!second || asks_for_help(second)) {
        print_verbs(help || second ? stdout : stderr, name);
        return help || second ? 0 : EXIT_REFUSED;
    }
    ARRAY_EACH (verb, verbs)
        if (text_is(verb->name, name))
            spelling_offer(&spelling, verb->second);
    return fail(EINVAL, "unknown verb '%s %s'; did you mean '%s %s'?", name, second, name,
                spelling.nearest);
}

static int dispatch(int argc, char **argv)
{
    bool help = asks_for_help(argv[0]), group = false;
    struct spelling spelling = {.typed = argv[help]};

    if (text_is(argv[0], "--version")) {
        puts("bailey " BAILEY_VERSION);
        return 0;
    }
    if (help && argc == 1) {
        print_verbs(stdout, NULL);
        return 0;
    }
    argv += help;
    ARRAY_EACH (verb, verbs) {
        int words = *verb->second ? 2 : 1;

        spelling_offer(&spelling, verb->name);
        if (!text_is(verb->name, argv[0]))
            continue;
        group = true;
        if (words == 2 && !text_is(verb->second, argv[1] ?: ""))
            continue;
        if (!help)
            return run_verb(verb, argc - words, argv + words);
        print_help(verb);
        return 0;
    }
    if (group)
        return dispatch_group(argv[0], argv[1], help);
    return fail(EINVAL, "unknown verb '%s'; did you mean '%s'?", argv[0], spelling.nearest);
}

int main(int argc, char **argv)
{
    if (standard_streams_fill() < 0) {
        say("%s", error_message());
        return EXIT_REFUSED;
    }
    if (argc < 2) {
        print_verbs(stderr, NULL);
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
