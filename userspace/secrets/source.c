#include "secrets/source.h"

#include <ctype.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"

/* Long enough for a person to unlock a password manager. */
#define COMMAND_SECONDS 120

static int from_env(const char *name, struct blob *out)
{
    const char *value = getenv(name);

    if (!value)
        return fail(ENOENT, "the variable %s is not set%s", name,
                    getenv("SUDO_UID") ? "; sudo drops it without --preserve-env" : "");
    *out = blob_of(value);
    return 0;
}

static int from_file(struct arena *arena, const char *path, struct blob *out)
{
    if (text_after(path, "~/"))
        NEED(path = arena_printf(arena, "%s%s", getenv("HOME") ?: "", path + 1));
    SCOPED_FD fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return fail_errno("cannot open %s", path);
    int result = fd_read_all(arena, fd, SECRET_BYTES_MAX, out);
    return result < 0 ? fail_within(result, "%s", path) : 0;
}

static int spawn_shell(const char *line, int output, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t all;

    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
    posix_spawn_file_actions_init(&actions);
    errno = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0)
                ?: posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO)
                ?: posix_spawn(pid, "/bin/sh", &actions, &attributes,
                               (char *[]){"sh", "-c", (char *)line, NULL}, environ);
    int result = errno ? fail_errno("cannot run /bin/sh") : 0;
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return result;
}

/* It waits for the command and not for the pipe, which an agent that it started may keep open. */
static int await_command(pid_t pid)
{
    SCOPED_FD process = pidfd_open(pid, 0);
    struct pollfd watched[] = {{.fd = process, .events = POLLIN},
                               {.fd = STDIN_FILENO, .events = POLLRDHUP}};
    int status = 0;

    if (process >= 0)
        TEMP_FAILURE_RETRY(poll(watched, COUNT(watched), COMMAND_SECONDS * 1000));
    if (!watched[0].revents)
        kill(pid, SIGKILL);
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return fail_errno("cannot wait for the command");
    if (!watched[0].revents)
        return fail(ETIMEDOUT, "the command did not finish within %d seconds", COMMAND_SECONDS);
    if (WIFSIGNALED(status))
        return fail(EIO, "the command died of signal %d", WTERMSIG(status));
    return status ? fail(EIO, "the command exited with status %d", WEXITSTATUS(status)) : 0;
}

static int from_command(struct arena *arena, const char *line, struct blob *out)
{
    char *text = arena_alloc(arena, SECRET_BYTES_MAX + 2, 1);
    int ends[2];
    pid_t pid = 0;

    NEED(text);
    /* A command that prints more than the pipe holds then fails, and does not hang. */
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return fail_errno("cannot make a pipe");
    SCOPED_FD reader = ends[0];
    SCOPED_FD writer = ends[1];
    TRY(spawn_shell(line, writer, &pid));
    TRY(await_command(pid));
    ssize_t got = read(reader, text, SECRET_BYTES_MAX + 1);
    *out = (struct blob){text, got > 0 ? got : 0};
    return 0;
}

static int fetch(struct vault *vault, const struct secret_source *source, struct blob *out)
{
    if (source->kind == SOURCE_ENV)
        return from_env(source->what, out);
    if (source->kind == SOURCE_FILE)
        return from_file(vault->arena, source->what, out);
    if (source->kind == SOURCE_COMMAND)
        return from_command(vault->arena, source->what, out);
    TRY(vault_fetch(vault, source->what, &out->data));
    out->size = strlen(out->data);
    return 0;
}

int source_check_value(struct arena *arena, struct blob raw, const char **value)
{
    if (raw.size > SECRET_BYTES_MAX)
        return fail(EFBIG, "its value is longer than %d KiB", SECRET_BYTES_MAX / 1024);
    /* Editors add a byte order mark and a final newline, and a header keeps no outer spaces. */
    size_t mark = byte_order_mark_size(raw);
    raw = (struct blob){raw.data + mark, raw.size - mark};
    while (raw.size > 0 && isspace((unsigned char)*raw.data))
        raw = (struct blob){raw.data + 1, raw.size - 1};
    while (raw.size > 0 && isspace((unsigned char)raw.data[raw.size - 1]))
        raw.size--;
    if (raw.size == 0)
        return fail(ENODATA, "its value is empty");
    for (size_t i = 0; i < raw.size; i++)
        if (iscntrl((unsigned char)raw.data[i]))
            return fail(EINVAL, "its value holds a line break or another control character, "
                                "which no header can carry");
    NEED(*value = arena_strndup(arena, raw.data, raw.size));
    return 0;
}

int source_fetch(struct vault *vault, const struct secret_source *source, const char **value)
{
    struct blob raw = {0};

    TRY(fetch(vault, source, &raw));
    return source_check_value(vault->arena, raw, value);
}
