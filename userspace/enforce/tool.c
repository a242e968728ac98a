#include "enforce/tool.h"

#include <grp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/pidfd.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "enforce/confine.h"
#include "enforce/id_map.h"
#include "enforce/rootfs.h"
#include "enforce/spawn.h"

#define LOG_SHOWN 600
#define TOOL_FOLDER "/tool"
#define EXIT_NOT_STARTED 125

static const struct identity tool_identity = {1000, 1000};

static bool is_trusted(const struct location *location, const strings *writable)
{
    VEC_EACH (link, &location->links)
        if (path_within_any(link->path, writable))
            return false;
    return !path_within_any(location->path, writable);
}

/* A program that is installed below a prefix of its own has its libraries there too. */
static int locate_libraries(struct arena *arena, const char *program, struct location *out)
{
    const char *folder = path_parent(arena, program), *path;

    NEED(folder);
    NEED(path = path_join(arena, folder, "../lib"));
    return locate(arena, path, NULL, out);
}

static bool is_usable(struct arena *arena, const struct location *program, const strings *writable)
{
    struct location libraries;

    if (!S_ISREG(program->type) || access(program->path, X_OK) < 0)
        return false;
    return !writable || (is_trusted(program, writable) &&
                         locate_libraries(arena, program->path, &libraries) == 0 &&
                         (is_system_path(libraries.path) || is_trusted(&libraries, writable)));
}

int tool_find(struct arena *arena, const char *name, const strings *writable, const char **out)
{
    char *cursor = arena_printf(arena, "%s:" SYSTEM_PATH, writable ? getenv("PATH") ?: "" : "");

    NEED(cursor);
    for (const char *folder, *path; (folder = strsep(&cursor, ":"));) {
        struct location location;

        NEED(path = path_join(arena, folder, name));
        if (*folder == '/' && locate(arena, path, NULL, &location) == 0 &&
            is_usable(arena, &location, writable)) {
            *out = location.path;
            return 0;
        }
    }
    return fail(ENOENT, "%s is not installed; get it from the package %s", name, name);
}

static int add_system_path(struct arena *arena, const char *path, mounts *list)
{
    struct location location;

    TRY(locate(arena, path, NULL, &location));
    if (!location.type)
        return 0;
    if (location.links.count && is_system_path(location.path) && path_within(location.path, "/usr"))
        return VEC_PUSH(arena, list,
                        (struct mount){.kind = MOUNT_LINK, .path = path, .content = location.path});
    return VEC_PUSH(arena, list,
                    (struct mount){.kind = MOUNT_HOST,
                                   .path = path,
                                   .source = location.path,
                                   .type = location.type,
                                   .load = true});
}

/*
 * The program's whole folder is mounted. runc runs itself through an overlay of that folder, which
 * would not show a mount of the one file, and runsc has further programs in gvisor-bin beside it.
 */
int tool_mounts(struct arena *arena, const char *program, mounts *list, const char **inside)
{
    static const char *const paths[] = {
        "/usr",      "/bin",      "/lib",        "/lib64", "/etc/ld.so.cache",
        "/dev/null", "/dev/zero", "/dev/urandom"};
    struct mount folder = {.kind = MOUNT_HOST,
                           .path = TOOL_FOLDER,
                           .source = path_parent(arena, program),
                           .type = S_IFDIR,
                           .load = true};
    struct location libraries;

    NEED(folder.source && (*inside = path_join(arena, TOOL_FOLDER, path_name(program))));
    ARRAY_EACH (path, paths)
        TRY(add_system_path(arena, *path, list));
    TRY(locate_libraries(arena, program, &libraries));
    if (S_ISDIR(libraries.type) && !is_system_path(libraries.path))
        TRY(add_system_path(arena, libraries.path, list));
    return VEC_PUSH(arena, list, folder);
}

static int become_tool(const struct tool *tool, const char *program, int mapped)
{
    uid_t uid = tool_identity.uid;
    gid_t gid = tool_identity.gid;
    char word;

    if (read(mapped, &word, 1) != 1 || (tool->caller->privileged && setgroups(0, NULL) < 0) ||
        setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0 ||
        prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || setsid() < 0 ||
        close_range(3, ~0U, CLOSE_RANGE_CLOEXEC) < 0)
        return fail_errno("cannot enter its namespaces");
    ARRAY_EACH (fd, tool->passed)
        if (*fd > STDERR_FILENO && fcntl(*fd, F_SETFD, 0) < 0)
            return fail_errno("cannot give it a descriptor");
    umask(022);
    TRY(rootfs_enter(tool->arena, &(struct tree_plan){.mounts = &tool->mounts}));
    TRY(confine_drop_capabilities());
    execve(program, (char *const *)tool->command, (char *[]){"PATH=" SYSTEM_PATH, NULL});
    return fail_errno("cannot run it");
}

/* A run keeps these signals for its command, and must not sit on one while a tool takes minutes. */
static int wait_until_ended(const struct tool *tool, int pidfd)
{
    int patience = tool->seconds ? (int)tool->seconds * 1000 : -1;
    sigset_t stopping;

    sigemptyset(&stopping);
    sigaddset(&stopping, SIGHUP);
    sigaddset(&stopping, SIGINT);
    sigaddset(&stopping, SIGTERM);
    SCOPED_FD signals = signalfd(-1, &stopping, SFD_CLOEXEC);
    struct pollfd watched[] = {{pidfd, POLLIN, 0}, {signals, POLLIN, 0}};
    if (TEMP_FAILURE_RETRY(poll(watched, COUNT(watched), patience)) >= 0 && !watched[0].revents)
        pidfd_send_signal(pidfd, SIGKILL, NULL, 0);
    return watched[1].revents && !watched[0].revents ? fail(EINTR, "interrupted") : 0;
}

static int run_confined(const struct tool *tool, const char *program, int log)
{
    const struct caller *caller = tool->caller;
    SCOPED_FD pidfd = -1;
    int ends[2], status = 0;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno("cannot start %s", *tool->command);
    pid_t pid =
        spawn(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC, -1, &pidfd);
    if (pid == 0) {
        close(ends[1]);
        if (dup2(log, STDIN_FILENO) < 0 || dup2(log, STDOUT_FILENO) < 0 ||
            dup2(log, STDERR_FILENO) < 0)
            error_set(errno, "cannot give it its log");
        else
            become_tool(tool, program, ends[0]);
        dprintf(log, "%s", error_message());
        _exit(EXIT_NOT_STARTED);
    }
    int result = pid < 0 ? fail_errno("cannot make namespaces for %s", *tool->command)
                         : identity_map(pid, caller,
                                        &(struct id_map){.inside = tool_identity,
                                                         .host = {caller->uid, caller->gid}});
    if (result == 0)
        result = fd_write_all(ends[1], "", 1);
    close(ends[0]);
    close(ends[1]);
    int waited = pid > 0 && pidfd >= 0 ? wait_until_ended(tool, pidfd) : 0;
    if (pid > 0 && TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return fail_errno("cannot wait for %s", *tool->command);
    return result ?: waited ?: status;
}

int tool_run(struct tool *tool, int *log)
{
    const char *program;
    int status;

    if ((*log = memfd_create("log", MFD_CLOEXEC)) < 0)
        return fail_errno("cannot start %s", *tool->command);
    TRY(tool_mounts(tool->arena, tool->program, &tool->mounts, &program));
    /* Root may have the caller's access to files, which is not enough to map the child's ids. */
    ACCESS_FILES_AS(geteuid(), getegid());
    TRY(status = run_confined(tool, program, *log));
    if (status == W_EXITCODE(EXIT_NOT_STARTED, 0))
        return tool_explain(*tool->command, status, *log);
    return status;
}

int tool_explain(const char *name, int status, int log)
{
    char text[LOG_SHOWN + 1], how[48];
    ssize_t length = pread(log, text, LOG_SHOWN, 0);

    while (length > 0 && text[length - 1] == '\n')
        length--;
    text[MAX(length, 0)] = '\0';
    for (char *at = text; (at = strchr(at, '\n'));)
        *at = ' ';
    if (text_after(name, "bailey-") && *text && WIFEXITED(status))
        return fail(EIO, "%s", text);
    if (WIFSIGNALED(status))
        snprintf(how, sizeof(how), "was killed by signal %d", WTERMSIG(status));
    else
        snprintf(how, sizeof(how), "ended with status %d", WEXITSTATUS(status));
    return fail(EIO, "%s %s%s%s", name, how, *text ? ": " : "", text);
}
