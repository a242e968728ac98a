#include "supervisor/job.h"

#include <linux/openat2.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/exit_codes.h"
#include "base/name_index.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "ipc/packet.h"
#include "policy/compile/decide.h"
#include "supervisor/supervise.h"

#define DENIALS_MAX 100
#define VARIABLES_MAX 1000

int job_open(struct job *job, struct sandbox *sandbox)
{
    *job = (struct job){.sandbox = sandbox, .signals = {-1, -1}};
    return pipe2(job->signals, O_CLOEXEC | O_NONBLOCK) < 0 ? fail_errno("cannot make a pipe") : 0;
}

void job_close(struct job *job)
{
    fd_close(&job->signals[0]);
    fd_close(&job->signals[1]);
}

static bool is_repeat(const json_t *old, const json_t *denial)
{
    static const char *const keys[] = {"target", "verdict", "operation", "rule"};

    ARRAY_EACH (key, keys)
        if (!text_is(json_member(old, *key) ?: "", json_member(denial, *key) ?: ""))
            return false;
    return true;
}

void job_note(struct job *job, const struct audit_event *event)
{
    if (!job->denials || event->verdict == VERDICT_ALLOW)
        return;
    json_auto_t *denial = event_to_json(event, job->sandbox->id);

    job->denial_count++;
    JSON_EACH (old, job->denials) {
        if (is_repeat(old, denial)) {
            json_integer_set(json_object_get(old, "count"),
                             (json_int_t)json_count(old, "count") + 1);
            return;
        }
    }
    if (json_array_size(job->denials) < DENIALS_MAX &&
        json_object_set_new(denial, "count", json_integer(1)) == 0)
        json_array_append(job->denials, denial);
}

int job_signal(const struct job *job, int number)
{
    static const int allowed[] = {SIGHUP, SIGINT, SIGQUIT, SIGKILL, SIGUSR1, SIGUSR2, SIGTERM};
    struct signalfd_siginfo info = {.ssi_signo = number};

    ARRAY_EACH (known, allowed)
        if (*known == number)
            return job_is_running(job) && write(job->signals[1], &info, sizeof(info)) < 0
                       ? fail_errno("cannot pass on the signal")
                       : 0;
    return fail(EINVAL, "signal %d cannot be sent to a command", number);
}

static int read_arguments(struct arena *arena, const json_t *list, strings *out)
{
    JSON_EACH (item, list) {
        if (!json_is_string(item))
            return fail(EINVAL, "the command's arguments must be strings");
        TRY(VEC_PUSH(arena, out, json_string_value(item)));
    }
    if (out->count == 0 || !*out->at[0])
        return fail(EINVAL, "there is no command to run");
    return VEC_PUSH(arena, out, NULL);
}

static const char *search_path(const strings *environment)
{
    VEC_EACH (entry, environment)
        if (text_after(*entry, "PATH="))
            return text_after(*entry, "PATH=");
    return SYSTEM_PATH;
}

static int read_environment(struct arena *arena, const struct plan *plan, const json_t *list,
                            strings *out)
{
    if (json_array_size(list) > VARIABLES_MAX)
        return fail(E2BIG, "a command may set at most %d variables", VARIABLES_MAX);
    VEC_EACH (entry, &plan->resolved.environment)
        TRY(VEC_PUSH(arena, out, *entry));
    JSON_EACH (item, list) {
        const char *entry = json_string_value(item) ?: "", *equals = strchr(entry, '=');

        if (!equals || equals == entry)
            return fail(EINVAL, "a variable must be written as NAME=VALUE");
        TRY(VEC_PUSH(arena, out, entry));
    }
    return environment_settle(arena, out);
}

static bool is_program_below(int root, const char *path)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT};
    SCOPED_FD fd = (int)syscall(SYS_openat2, root, path, &how, sizeof(how));
    struct stat status;

    return fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_mode & 0111;
}

/* It looks only where the sandbox could, so a search path tells a caller nothing of the host. */
static bool is_program(struct arena *arena, const struct job *job, const char *path)
{
    const struct plan *plan = job->sandbox->plan;
    const char *image = plan->resolved.image_root;
    struct stat status;

    if (path_within(path, WORKSPACE) && !resolved_shows(&plan->resolved, path))
        return is_program_below(job->sandbox->init.workspace, path + strlen(WORKSPACE));
    if (image) {
        SCOPED_FD root = open(image, O_PATH | O_DIRECTORY | O_CLOEXEC);

        if (is_program_below(root, path))
            return true;
    }
    return resolve_target(arena, &plan->resolved, plan->caller, path, &path) == 0 &&
           resolved_shows(&plan->resolved, path) && !(image && is_system_path(path)) &&
           stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_mode & 0111;
}

/* Leaves null if there is none. */
static int find_program(struct arena *arena, const struct job *job, struct command *command)
{
    const char *name = command->arguments[0];
    const char *search = search_path(command->environment);
    char *cursor = arena_strndup(arena, search, strnlen(search, 4096));

    NEED(cursor);
    if (strchr(name, '/'))
        command->program = name;
    for (const char *folder; !command->program && (folder = strsep(&cursor, ":"));) {
        NEED(folder = path_join(arena, command->folder, folder));
        const char *path = path_join(arena, folder, name);

        NEED(path);
        if (is_program(arena, job, path))
            command->program = path;
    }
    return 0;
}

/* A mount refuses a program without an event, so the table is asked why. */
static int explain_not_permitted(struct arena *arena, const struct job *job,
                                 const struct command *command)
{
    const struct plan *plan = job->sandbox->plan;
    const char *path = path_join(arena, command->folder, command->program);

    NEED(path);
    if (job->denial_count || resolve_target(arena, &plan->resolved, plan->caller, path, &path) < 0)
        return 0;
    struct bly_verdict verdict = decide_path(&plan->table, path, BLY_EXEC);
    if (!verdict.allowed)
        sandbox_report_not_run(plan, job->sandbox->sink, path, verdict.rule);
    return 0;
}

static int execute(struct job *job, const json_t *json, struct command command, struct result *out)
{
    strings arguments = {0}, environment = {0};
    struct signalfd_siginfo stale;
    SCOPED_ARENA arena = {0};

    TRY(read_arguments(&arena, json_object_get(json, "argv"), &arguments));
    TRY(read_environment(&arena, job->sandbox->plan, json_object_get(json, "env"), &environment));
    command.arguments = (char *const *)arguments.at;
    command.environment = &environment;
    TRY(find_program(&arena, job, &command));
    *out = (struct result){OUTCOME_NOT_FOUND, EXIT_NOT_FOUND, 0, ENOENT};
    if (!command.program)
        return 0;
    while (read(job->signals[0], &stale, sizeof(stale)) > 0)
        continue;
    TRY(sandbox_exec_sparing(job->sandbox, &command, json_count(json, "timeout_ms"), out));
    network_catch_up(&job->sandbox->network);
    if (is_shortage(out->error))
        return fail(out->error, "cannot start %s: %s", command.program, strerror(out->error));
    return out->outcome == OUTCOME_NOT_PERMITTED ? explain_not_permitted(&arena, job, &command) : 0;
}

/* The cgroup counts for the sandbox's whole life, and an earlier command may have run out. */
static void judge_memory(struct job *job, struct result *result)
{
    if (result->outcome != OUTCOME_OUT_OF_MEMORY)
        return;
    int64_t kills = cgroup_usage(&job->sandbox->cgroup).oom_kills;

    if (kills == job->oom_kills)
        result->outcome = result->signal ? OUTCOME_SIGNALED : OUTCOME_EXITED;
    job->oom_kills = kills;
}

int job_run(struct job *job, const json_t *command, const int streams[3], struct duty duty,
            json_t **out)
{
    json_auto_t *denials = json_array();
    uint64_t started = clock_microseconds();
    struct result result;

    NEED(job->denials = denials);
    job->denial_count = 0;
    int ran = execute(job, command,
                      (struct command){.folder = job->sandbox->plan->resolved.cwd,
                                       .streams = {streams[0], streams[1], streams[2]},
                                       .signals = job->signals[0],
                                       .duty = duty},
                      &result);
    job->denials = NULL;
    TRY(ran);
    judge_memory(job, &result);
    NEED(*out = json_pack("{si ss si sO sI sI}", "exit_code", result.exit_code, "outcome",
                          outcome_name(result.outcome), "signal", result.signal, "denials", denials,
                          "denial_count", (json_int_t)job->denial_count, "microseconds",
                          (json_int_t)(clock_microseconds() - started)));
    return 0;
}
