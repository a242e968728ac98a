/* Runs the probe program, alone or through `bailey run` itself, as a user would. */
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "probe/fixture.h"
#include "verify/verify.h"

#define PATIENCE_MILLISECONDS 180000
#define LOG "../log"

/* None of the caller's other variables: a proxy setting would change what is tried. */
static int make_environment(const struct world *world, strings *out)
{
    static const char *const kept[] = {"PATH",         "HOME",     "USER",      "XDG_RUNTIME_DIR",
                                       "SUDO_UID",     "SUDO_GID", "SUDO_USER", "XDG_CACHE_HOME",
                                       "BAILEY_KERNEL"};
    const char *entry = arena_printf(world->arena, "SSL_CERT_FILE=%s", world->certificate);

    NEED(entry);
    TRY(VEC_PUSH(world->arena, out, entry));
    TRY(VEC_PUSH(world->arena, out, "TOKEN=" FIXTURE_SECRET));
    TRY(VEC_PUSH(world->arena, out, "UNLISTED=private"));
    ARRAY_EACH (name, kept) {
        if (!getenv(*name))
            continue;
        NEED(entry = arena_printf(world->arena, "%s=%s", *name, getenv(*name)));
        TRY(VEC_PUSH(world->arena, out, entry));
    }
    return VEC_PUSH(world->arena, out, NULL);
}

static int become_probe(const struct side *side, const char *const *flags)
{
    const struct world *world = side->world;
    const char *run[] = {"bailey", "run",       "--substrate", substrate_name(world->substrate),
                         "--exec", world->probe};
    strings words = {0}, environment = {0};

    if (chdir(side->work) < 0 || dup2(STDIN_FILENO, STDOUT_FILENO) < 0 ||
        dup2(open(LOG, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644), 2) < 0)
        return fail_errno("cannot enter %s", side->work);
    for (size_t i = 0; side->sandboxed && i < COUNT(run); i++)
        TRY(VEC_PUSH(world->arena, &words, run[i]));
    for (; side->sandboxed && *flags; flags++)
        TRY(VEC_PUSH(world->arena, &words, *flags));
    TRY(VEC_PUSH(world->arena, &words, world->probe));
    TRY(VEC_PUSH(world->arena, &words, NULL));
    TRY(make_environment(world, &environment));
    if (!side->sandboxed)
        TRY(helper_drop_privilege(HELPER_OWNER, world->caller));
    execve(side->sandboxed ? "/proc/self/exe" : world->probe, (char **)words.at,
           (char **)environment.at);
    return fail_errno("cannot run %s", words.at[0]);
}

static int explain_end(const struct side *side)
{
    char log[2048] = "";

    file_read(side->folder, LOG, log, sizeof(log));
    const char *last = strrchr(log, '\n');
    last = last ? last + 1 : log;
    return fail(ECHILD, "the probe program did not start: %s",
                text_after(last, "bailey: ") ?: last);
}

int side_start(struct side *side, const char *const *flags)
{
    side_stop(side);
    pid_t pid = helper_fork((struct helper_setup){.stream = true}, &side->process);
    if (pid == 0) {
        become_probe(side, flags);
        say("%s", error_message());
        _exit(1);
    }
    TRY(pid);
    TRY(side_ask(side, "read\t/dev/null"));
    return side_succeeded(side) ? 0 : explain_end(side);
}

void side_stop(struct side *side)
{
    helper_stop(&side->process, PATIENCE_MILLISECONDS);
}

int side_answer(struct side *side, const char *answer)
{
    snprintf(side->answer, sizeof(side->answer), "%s", answer);
    return 0;
}

int side_ask(struct side *side, const char *call)
{
    struct pollfd ready = {.fd = side->process.socket, .events = POLLIN};
    char *end = side->answer;

    if (dprintf(ready.fd, "%s\n", call) < 0)
        return side_answer(side, "ended");
    for (; end < side->answer + ANSWER_SIZE - 1; end++) {
        if (poll(&ready, 1, PATIENCE_MILLISECONDS) <= 0) {
            helper_stop(&side->process, 0);
            return fail(ETIMEDOUT, "a probe got no answer");
        }
        if (read(ready.fd, end, 1) <= 0)
            return side_answer(side, "ended");
        if (*end == '\n')
            break;
    }
    *end = '\0';
    return 0;
}
