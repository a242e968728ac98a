#include "plan/resolve/git_settings.h"

#include <grp.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "policy/policy.h"

#define GIT_SECONDS 5
/* git itself never exits with these. */
#define EXIT_NOT_ASKED 126
#define EXIT_NO_GIT 127

static int become_git(const struct caller *caller, int output, const char *where, const char *file)
{
    static const char *const programs[] = {"/usr/bin/git", "/usr/local/bin/git"};
    const char *of_repository[] = {"git", "--git-dir", where, "config", "-lz", "--show-origin", 0};
    const char *of_file[] = {"git", "config", "-lz", "--show-origin", "--file", file, NULL};
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    int errors = null < 0 ? -1 : fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);

    if (errors < 0 ||
        (caller->privileged &&
         (setgroups(0, NULL) < 0 || setgid(caller->gid) < 0 || setuid(caller->uid) < 0)) ||
        dup2(null, 0) < 0 || dup2(output, 1) < 0 || chdir("/") < 0 ||
        setenv("HOME", caller->home, 1) < 0 || unsetenv("GIT_CONFIG") < 0 || dup2(null, 2) < 0)
        return fail_errno("cannot prepare to run git");
    /* A named pipe in place of a settings file would block it for ever. */
    alarm(GIT_SECONDS);
    ARRAY_EACH (program, programs) {
        execv(*program, (char *const *)(file ? of_file : of_repository));
        if (errno != ENOENT && errno != EACCES) {
            int result = fail_errno("cannot run %s", *program);

            dup2(errors, STDERR_FILENO);
            return result;
        }
    }
    return 0;
}

static int check_ending(int status, const char **trouble)
{
    if (WIFSIGNALED(status) && WTERMSIG(status) != SIGALRM)
        return fail(EIO, "git was killed by signal %d", WTERMSIG(status));
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_NOT_ASKED)
        return fail(EIO, "git did not start");
    if (WIFSIGNALED(status))
        *trouble = "git did not answer in time";
    else if (WEXITSTATUS(status) == EXIT_NO_GIT)
        *trouble = "there is no git in /usr/bin or /usr/local/bin";
    else
        *trouble = status ? "git config --list fails on them" : NULL;
    return 0;
}

static int ask_git(struct arena *arena, const struct caller *caller, const char *where,
                   const char *file, struct blob *out, const char **trouble)
{
    int ends[2], status = 0;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno("cannot run git");
    pid_t pid = fork();
    if (pid == 0) {
        if (become_git(caller, ends[1], where, file) == 0)
            _exit(EXIT_NO_GIT);
        say("%s", error_message());
        _exit(EXIT_NOT_ASKED);
    }
    fd_close(&ends[1]);
    int result =
        pid < 0 ? fail_errno("cannot run git") : fd_read_all(arena, ends[0], POLICY_BYTES_MAX, out);
    fd_close(&ends[0]);
    if (pid > 0)
        TEMP_FAILURE_RETRY(waitpid(pid, &status, 0));
    return result < 0 ? result : check_ending(status, trouble);
}

int git_settings_parse(struct arena *arena, char *text, size_t size, git_settings *out)
{
    for (char *at = text, *end = text + size; at + strlen(at) < end;) {
        struct git_setting setting = {text_after(at, "file:"), at + strlen(at) + 1, ""};
        char *newline = strchr(setting.key, '\n');

        at = strchr(setting.key, '\0');
        at += at < end;
        if (newline) {
            *newline = '\0';
            setting.value = newline + 1;
        }
        TRY(VEC_PUSH(arena, out, setting));
    }
    return 0;
}

int git_settings_read(struct arena *arena, const struct caller *caller, const char *where,
                      const char *file, git_settings *out, const char **trouble)
{
    struct blob text = {"", 0};
    int result = ask_git(arena, caller, where, file, &text, trouble);

    if (result < 0)
        return fail_within(result, "the git settings of %s", where);
    return git_settings_parse(arena, (char *)text.data, text.size, out);
}
