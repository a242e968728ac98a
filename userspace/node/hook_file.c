#include "node/hook_file.h"

#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/replace.h"
#include "base/text.h"
#include "ipc/helper.h"
#include "node/paths.h"

#define IN(folder) folder, folder "/hook", folder "/hook.new"

/* GKE's nodes have /var noexec and /opt read-only. */
static const struct hook_place {
    const char *folder, *hook, *draft;
} places[] = {{IN(NODE_HOME)}, {IN("/opt/bailey-node")}, {IN("/etc/bailey-node")}};

static int prove(const char *path)
{
    int status = 0;
    pid_t pid = 0;

    errno = posix_spawn(&pid, path, NULL, NULL, (char *[]){(char *)path, "--check", NULL},
                        (char *[]){NULL});
    if (errno || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return fail_errno("cannot run it");
    return status ? fail(EIO, "it fails its check, as the agent's log shows") : 0;
}

static int try_place(const struct hook_place *place, struct blob program)
{
    if (mkdir(place->folder, 0700) < 0 && errno != EEXIST)
        return fail_errno("cannot make it");
    int result = file_replace(AT_FDCWD, place->draft, program, 0700) ?: prove(place->draft);
    if (result == 0 && rename(place->draft, place->hook) < 0)
        result = fail_errno("cannot put it in place");
    unlink(place->draft);
    rmdir(place->folder);
    return result;
}

static int install_on_host(const void *program, json_t *answer)
{
    SCOPED_ARENA arena = {0};
    const char *causes = "";

    ARRAY_EACH (place, places) {
        if (try_place(place, *(const struct blob *)program) == 0) {
            NEED(json_object_set_new(answer, "path", json_string(place->hook)) == 0);
            return 0;
        }
        NEED(causes = arena_printf(&arena, "%s; %s: %s", causes, place->folder, error_message()));
    }
    return fail(ENOEXEC, "the hook can run from no folder of this node%s", causes);
}

int hook_file_install(struct arena *arena, const struct containerd *containerd, const char **path)
{
    json_auto_t *answer = NULL;
    SCOPED_ARENA scratch = {0};
    struct blob program;

    TRY(helper_load("bailey-node-hook", &scratch, &program));
    TRY(containerd_visit(containerd, install_on_host, &program, &answer));
    NEED(*path = arena_strdup(arena, json_member(answer, "path") ?: ""));
    return 0;
}

static int remove_on_host(const void *context, json_t *answer)
{
    (void)context, (void)answer;
    ARRAY_EACH (place, places) {
        if (access(place->hook, F_OK) == 0 && unlink(place->hook) < 0)
            return fail_errno("cannot remove %s", place->hook);
        rmdir(place->folder);
    }
    return 0;
}

int hook_file_remove(const struct containerd *containerd)
{
    json_auto_t *answer = NULL;

    return containerd_visit(containerd, remove_on_host, NULL, &answer);
}
