#include "node/base_spec.h"

#include <sched.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/replace.h"
#include "base/text.h"
#include "ipc/helper.h"
#include "ipc/message.h"
#include "node/containerd_config.h"
#include "node/paths.h"
#include "node/spec.h"
#include "plan/resolve/resolve.h"

#define FILE_BYTES_MAX (4 << 20)

/*
 * This marker exists from before containerd's files change until it has reread them with no hook.
 */
#define TOUCHED NODE_HOME "/base-spec-touched"
/* This marker exists while the running containerd has read the present files. */
#define APPLIED NODE_HOME "/base-spec-applied"

/* A node from which the agent's folder was removed must still start its pods. */
#define LAUNCHER "test ! -e \"$0\" || exec \"$0\" \"$@\""

/* `script` gets `argument` as $1. Its standard error is ours. */
static int shell(struct arena *arena, const char *script, const char *argument, struct blob *output)
{
    SCOPED_FD file = memfd_create("bailey-output", MFD_CLOEXEC);
    posix_spawn_file_actions_t actions;
    int status = 0;
    pid_t pid = 0;

    posix_spawn_file_actions_init(&actions);
    errno = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0)
                ?: posix_spawn_file_actions_adddup2(&actions, file, STDOUT_FILENO)
                ?: posix_spawn(&pid, "/bin/sh", &actions, NULL, (char *[]){"sh", "-c", (char *)script, "sh", (char *)argument, NULL},
                               (char *[]){"PATH=" SYSTEM_PATH, NULL});
    posix_spawn_file_actions_destroy(&actions);
    if (errno || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0 || lseek(file, 0, SEEK_SET) < 0)
        return fail_errno("cannot run the host's /bin/sh");
    if (status != 0)
        return fail(EIO, "'%s' failed on the host", script);
    return fd_read_all(arena, file, FILE_BYTES_MAX, output);
}

static json_t *member(json_t *object, const char *key, json_t *otherwise)
{
    if (json_object_get(object, key))
        json_decref(otherwise);
    else
        json_object_set_new(object, key, otherwise);
    return json_object_get(object, key);
}

static int make_spec(struct arena *arena, const struct node_options *options, const char *earlier,
                     const char **out)
{
    struct blob text = {0};

    TRY(*earlier ? file_load(arena, AT_FDCWD, earlier, FILE_BYTES_MAX, &text)
                 : shell(arena, "ctr oci spec", NULL, &text));
    json_auto_t *spec = spec_load_exact(text);
    json_t *hooks = member(member(spec, "hooks", json_object()), "createRuntime", json_array());
    /* With no base spec, containerd would have left out this limit of 1,024 descriptors. */
    if (!*earlier)
        json_object_del(json_object_get(spec, "process"), "rlimits");
    if (json_array_append_new(hooks, json_pack("{ss s[sssss]}", "path", "/bin/sh", "args", "sh",
                                               "-c", LAUNCHER, NODE_HOOK, options->own_namespace)) <
        0)
        return fail(EINVAL, "%s is not an OCI spec",
                    *earlier ? earlier : "what 'ctr oci spec' prints");
    SCOPED_FREE char *dumped = spec_dump_exact(spec);
    NEED(dumped && (*out = arena_strdup(arena, dumped)));
    return 0;
}

static int write_if_changed(struct arena *arena, const char *path, const char *text)
{
    struct stat status = {.st_mode = 0644};
    struct blob old;

    if (file_load(arena, AT_FDCWD, path, FILE_BYTES_MAX, &old) == 0 && text_is(old.data, text))
        return 0;
    stat(path, &status);
    unlink(APPLIED);
    return file_replace(AT_FDCWD, path, blob_of(text), status.st_mode & 0777);
}

static const char *spec_path(struct arena *arena, size_t number)
{
    return arena_printf(arena, BASE_SPEC_PREFIX "%zu.json", number);
}

/* containerd itself reads the draft first. An imported file could take the place of our keys. */
static int try_config(struct arena *arena, const char *path, const char *text, size_t runtimes)
{
    const char *draft = arena_printf(arena, "%s.bailey", path);
    struct blob dump = {"", 0};

    NEED(draft);
    TRY(file_replace(AT_FDCWD, draft, blob_of(text), 0600));
    int result = shell(arena, "containerd --config \"$1\" config dump", draft, &dump);
    unlink(draft);
    TRY(result);
    for (size_t number = 0; number < runtimes; number++)
        if (!strstr(dump.data, spec_path(arena, number) ?: "\n\n\n"))
            return fail(ENOTSUP, "a file that it imports overrides its runtimes; give that file as "
                                 "baseRuntimeSpec.config");
    return 0;
}

static int add(struct arena *arena, const struct node_options *options, const char *path,
               const char *original)
{
    strings earlier = {0};
    const char *edited, *spec, *spec_file;

    TRY(containerd_config_add(arena, original, &edited, &earlier));
    TRY(try_config(arena, path, edited, earlier.count));
    TRY(file_replace(AT_FDCWD, TOUCHED, (struct blob){"", 0}, 0600));
    for (size_t number = 0; number < earlier.count; number++) {
        NEED(spec_file = spec_path(arena, number));
        TRY(make_spec(arena, options, earlier.at[number], &spec));
        TRY(write_if_changed(arena, spec_file, spec));
    }
    return write_if_changed(arena, path, edited);
}

static int restart(struct arena *arena, const struct node_options *options)
{
    say("restarting containerd, so that it reads %s again", options->containerd_config);
    return shell(arena, options->restart, NULL, &(struct blob){0});
}

static int set_on_host(const struct node_options *options, bool wanted)
{
    SCOPED_FD mounts = open(HOST_PROCESS "/ns/mnt", O_RDONLY | O_CLOEXEC);
    SCOPED_ARENA arena = {0};
    const char *original;
    struct blob text;

    if (mounts < 0 || setns(mounts, CLONE_NEWNS) < 0)
        return fail_errno("cannot enter the host's mount namespace");
    SCOPED_FREE char *path = realpath(options->containerd_config, NULL);
    if (!path)
        return fail_errno("cannot find it");
    TRY(file_load(&arena, AT_FDCWD, path, FILE_BYTES_MAX, &text));
    NEED(original = containerd_config_restore(&arena, text.data));
    TRY(wanted ? add(&arena, options, path, original) : write_if_changed(&arena, path, original));
    if (access(APPLIED, F_OK) < 0)
        TRY(restart(&arena, options));
    if (wanted)
        return file_replace(AT_FDCWD, APPLIED, (struct blob){"", 0}, 0600);
    for (size_t number = 0; unlink(spec_path(&arena, number) ?: "") == 0; number++)
        continue;
    unlink(APPLIED);
    unlink(TOUCHED);
    return 0;
}

int base_spec_set(const struct node_options *options, bool wanted)
{
    struct helper child = HELPER_NONE;
    SCOPED_MESSAGE answer = {0};

    if (!wanted && access(TOUCHED, F_OK) < 0)
        return 0;
    pid_t pid = helper_fork((struct helper_setup){0}, &child);
    TRY(pid);
    if (pid == 0)
        _exit(message_answer(STDIN_FILENO, set_on_host(options, wanted), NULL, NULL, 0) < 0);
    int result = message_await_answer(child.socket, -1, &answer);
    helper_stop(&child, -1);
    return result < 0 ? fail_within(result, "%s", options->containerd_config) : 0;
}
