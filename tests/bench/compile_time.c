/*
 * Times libyaml's bare parse of each policy and bailey's compiling of it, taking turns.
 *
 *     compile_time ROUNDS FILE...
 *
 * Each is done by a fresh process, as `bailey run` would. A line gives the contender's number,
 * its milliseconds and the KiB by which its peak resident size grew.
 */
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <yaml.h>

#include "base/clock.h"
#include "base/text.h"
#include "plan/plan.h"
#include "policy/merge.h"

static int parse(const char *path)
{
    FILE *file = fopen(path, "re");
    yaml_parser_t parser;
    yaml_event_t event;

    NEED(file && yaml_parser_initialize(&parser));
    yaml_parser_set_input_file(&parser, file);
    for (bool ended = false; !ended; yaml_event_delete(&event)) {
        if (!yaml_parser_parse(&parser, &event))
            return fail(EINVAL, "%s is not YAML", path);
        ended = event.type == YAML_STREAM_END_EVENT;
    }
    return 0;
}

/* From the file's name to the tables that the kernel and the gateway decide from. */
static int compile_file(const char *path, const struct caller *caller)
{
    static struct arena arena;
    struct policy policy = {.arena = &arena};
    struct plan plan;

    TRY(policy_merge_file(&policy, path));
    TRY(policy_merge_baseline(&policy));
    return plan_compile(&policy, caller, &(struct request){0}, &plan);
}

static long peak_resident(void)
{
    struct rusage usage;

    return getrusage(RUSAGE_SELF, &usage) == 0 ? usage.ru_maxrss : 0;
}

static int measure(int contender, const char *path, const struct caller *caller)
{
    long before = peak_resident();
    uint64_t start = clock_microseconds();

    TRY(contender % 2 ? compile_file(path, caller) : parse(path));
    double taken = (double)(clock_microseconds() - start) / 1e3;
    printf("%d %.3f %ld\n", contender, taken, peak_resident() - before);
    return 0;
}

int main(int argc, char **argv)
{
    long rounds = argc > 2 ? strtol(argv[1], NULL, 10) : 0;
    SCOPED_ARENA arena = {0};
    struct caller caller;
    int status = caller_identify(&arena, &caller);

    for (long round = 0; round < rounds && status == 0; round++) {
        for (int contender = 0; contender < 2 * (argc - 2) && status == 0; contender++) {
            pid_t pid = fork();

            if (pid == 0) {
                if (measure(contender, argv[2 + contender / 2], &caller) == 0)
                    exit(0);
                say("%s", error_message());
                exit(1);
            }
            if (pid < 0 || waitpid(pid, &status, 0) < 0)
                return 1;
        }
    }
    return rounds < 1 || status != 0;
}
