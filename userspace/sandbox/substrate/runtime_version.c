#include "sandbox/substrate/runtime_version.h"

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "enforce/tool.h"

#define OUTPUT_SIZE 256
#define ANSWER_SECONDS 60

int runtime_find(const struct plan *plan, const char **out)
{
    enum substrate_id id = policy_substrate(plan->policy);

    ACCESS_FILES_AS(plan->caller->uid, plan->caller->gid);
    int result = tool_find(plan->arena, plan->traits->runtime, &plan->resolved.writable, out);
    return result < 0 ? fail_within(result, "the substrate %s", substrate_name(id)) : 0;
}

const char *runtime_version_parse(char *output)
{
    output[strcspn(output, "\n")] = '\0';
    const char *word = strstr(output, " version ");

    return word ? word + strlen(" version ") : "";
}

unsigned gvisor_release(const char *version)
{
    for (size_t length; *(version += strcspn(version, DIGITS)); version += length) {
        length = strspn(version, DIGITS);
        if (length == strlen("YYYYMMDD") && text_after(version, "20"))
            return strtoul(version, NULL, 10);
    }
    return UINT_MAX;
}

/* A runtime that fails here has no version. It then fails to start too, with its own words. */
static int ask(struct arena *arena, const struct caller *caller, const char *program, char *output,
               const char **out)
{
    struct tool tool = {.arena = arena,
                        .caller = caller,
                        .program = program,
                        .command = (const char *[]){path_name(program), "--version", NULL},
                        .seconds = ANSWER_SECONDS};
    SCOPED_FD log = -1;
    int status;

    TRY(VEC_PUSH(arena, &tool.mounts,
                 (struct mount){.kind = MOUNT_PROC, .path = "/proc", .type = S_IFDIR}));
    TRY(status = tool_run(&tool, &log));
    if (status == 0 && pread(log, output, OUTPUT_SIZE - 1, 0) < 0)
        return fail_errno("cannot read the version of %s", program);
    *out = runtime_version_parse(output);
    return 0;
}

/*
 * Running `--version` would add a tenth to each start, so the version is cached as a symlink in the
 * state folder.
 */
int runtime_version(struct arena *arena, const struct machine *machine, const char *program,
                    const char **out)
{
    char *output = arena_alloc(arena, OUTPUT_SIZE, 1), name[NAME_MAX];
    struct stat status;

    NEED(output);
    if (stat(program, &status) < 0)
        return fail_errno("cannot look at %s", program);
    snprintf(name, sizeof(name), "version-%jx-%jx-%jx.%lx", (uintmax_t)status.st_dev,
             (uintmax_t)status.st_ino, (uintmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    *out = output;
    if (readlinkat(machine->state.fd, name, output, OUTPUT_SIZE - 1) > 0)
        return 0;
    TRY(ask(arena, machine->caller, program, output, out));
    if (**out && symlinkat(*out, machine->state.fd, name) < 0 && errno != EEXIST)
        return fail_errno("cannot write in %s", machine->state.path);
    return 0;
}
