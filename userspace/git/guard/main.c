/*
 * bailey-git: started by a supervisor, as the user, for each sandbox that may write on the host. It
 * makes the views and keeps them in step. When its socket closes, for whatever reason, it waits for
 * the sandbox to end, brings the work to the host, and sweeps.
 */
#include <inttypes.h>
#include <linux/capability.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/event.h"
#include "base/fd.h"
#include "base/limit.h"
#include "base/shortage.h"
#include "base/text.h"
#include "base/thread.h"
#include "enforce/landlock.h"
#include "git/guard/sweep.h"
#include "git/guard/view.h"
#include "ipc/protocol.h"

#define SYNC_MILLISECONDS 1000
/* It pauses this many times as long as it worked. */
#define SYNC_PAUSE_FACTOR 20

struct git_guard {
    struct git_job job;
    struct git_notes notes;
    size_t told;
    VEC(struct git_view) views;
    bool confined;
    int file;    /* the job's */
    int sandbox; /* a pidfd, or -1 */
};

/* If the supervisor cannot be told, the user is, and the supervisor must not go on waiting. */
static void answer(struct git_guard *guard, int result)
{
    SCOPED_FREE char *why = result < 0 ? strdup(error_message()) : NULL;
    json_t *notes = json_array(), *settings = json_array();

    for (size_t i = guard->told; i < guard->notes.lines.count; i++)
        json_array_append_new(
            strings_have(&guard->notes.settings, guard->notes.lines.at[i]) ? settings : notes,
            json_utf8(guard->notes.lines.at[i]));
    int sent =
        message_send(STDIN_FILENO,
                     json_pack("{so so si so*}", "notes", notes, "settings", settings, "code",
                               -MIN(result, 0), "failure", why ? json_utf8(why) : NULL),
                     NULL, 0);
    if (sent < 0 && sent != -EPIPE) {
        say("bailey-git cannot answer: %s", strerror(-sent));
        shutdown(STDIN_FILENO, SHUT_WR);
    }
    if (sent < 0) {
        git_notes_say(&guard->notes, guard->told);
        if (why)
            say("%s", why);
    }
    guard->told = guard->notes.lines.count;
}

/* What a view sets aside lies in its gitdir, where the sweep does not go by itself. */
static int finish_view(struct git_view *view, const char *id, struct git_job *swept)
{
    int result = git_view_finish(view, id);

    fd_close(&view->folder);
    VEC_EACH (path, &view->set_aside)
        TRY(VEC_PUSH(swept->arena, &swept->lists[JOB_ROOTS], *path));
    return result;
}

/*
 * The machine went down under a sandbox. Its job is only as good as the folder that it lies in, so
 * the roots are our own, and nothing is trusted that has changed since it began.
 */
static int take_over(struct git_guard *guard, const char *gitdir, const char *id)
{
    struct git_job left = {.arena = guard->job.arena}, *own = &guard->job;
    struct git_view view = {&left, &guard->notes, gitdir, .folder = -1};
    struct blob text;

    if (git_view_open(&view, id, true) < 0)
        return 0;
    bool used = git_file_read(left.arena, view.folder, GIT_VIEW_JOB, &text, NULL) == 0;
    if (used && git_job_parse(&left, text) < 0) {
        fd_close(&view.folder);
        return 0;
    }
    left.lists[JOB_SINCE] = left.lists[JOB_STARTED];
    left.lists[JOB_ID].count = left.lists[JOB_ROOTS].count = 0;
    for (int list = JOB_TRUSTED; list < JOB_ARMED; list++)
        left.lists[list].count = 0;
    left.lists[JOB_GRANTS] = own->lists[JOB_GRANTS];
    left.lists[JOB_PATTERNS] = own->lists[JOB_PATTERNS];
    left.lists[JOB_PASSED_OVER] = own->lists[JOB_PASSED_OVER];
    left.lists[JOB_OUTPUT].count = 0;
    left.lists[JOB_VIEWS] = own->lists[JOB_VIEWS];
    left.lists[JOB_USER] = own->lists[JOB_USER];
    left.lists[JOB_USER_FILES] = own->lists[JOB_USER_FILES];
    TRY(git_job_add(&left, JOB_ID, "%s", id));
    VEC_EACH (root, &own->lists[JOB_ROOTS])
        TRY(git_job_add(&left, JOB_ROOTS, "%s", *root));
    if (used)
        TRY(git_note(&guard->notes, "bringing the work of the earlier sandbox %s to %s", id,
                     gitdir));
    if (finish_view(&view, git_job_value(&left, JOB_ID), &left) < 0)
        TRY(git_note(&guard->notes, "%s", error_message()));
    return used ? git_sweep_prepare(&left) ?: git_sweep(&left, &guard->notes) : 0;
}

static int take_over_all(struct git_guard *guard)
{
    VEC_EACH (gitdir, &guard->job.lists[JOB_VIEWS]) {
        SCOPED_DIR *dir = dir_open(AT_FDCWD, *gitdir);

        for (const struct dirent *entry; dir && (entry = dir_next(dir));)
            if (git_is_view_name(entry->d_name))
                TRY(take_over(guard, *gitdir, text_after(entry->d_name, GIT_VIEW_PREFIX)));
    }
    return 0;
}

static int for_each_view(struct git_guard *guard, int (*step)(struct git_view *view))
{
    VEC_EACH (view, &guard->views) {
        int result = UNLESS_SHORT(step(view));

        if (result < 0)
            return fail_within(result, "cannot make a private view of %s", view->host);
    }
    return 0;
}

static int prepare_sweep(void *job)
{
    return git_sweep_prepare(job);
}

/* Answers twice. The supervisor builds the sandbox between the two. */
static int arm(struct git_guard *guard)
{
    static struct arena arena;
    static struct side_thread thread;
    struct git_job noted = guard->job;

    noted.arena = &arena;
    int result = UNLESS_SHORT(take_over_all(guard))
                     ?: side_thread_start(&thread, prepare_sweep, &noted)
                     ?: for_each_view(guard, git_view_create);
    answer(guard, result);
    result = side_thread_join(&thread, result ?: for_each_view(guard, git_view_arm));
    for (int list = JOB_TRUSTED; list < JOB_ARMED; list++)
        guard->job.lists[list] = noted.lists[list];
    result = result ?: git_job_add(&guard->job, JOB_ARMED, "yes")
                    ?: git_job_write(&guard->job, JOB_TRUSTED, guard->file);
    answer(guard, result);
    return result;
}

/*
 * Before it reads what the task wrote, and once the granted folders exist. Root keeps what it needs
 * to handle the files of a sandbox's user, and to run git as nobody.
 */
static int confine(struct git_guard *guard)
{
    const uint32_t kept =
        1 << CAP_DAC_OVERRIDE | 1 << CAP_FOWNER | 1 << CAP_SETUID | 1 << CAP_SETGID;
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

    if (guard->confined)
        return 0;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || syscall(SYS_capget, &header, sets) < 0)
        return fail_errno("cannot confine bailey-git");
    sets[0] =
        (struct __user_cap_data_struct){sets[0].effective & kept, sets[0].permitted & kept, 0};
    sets[1] = (struct __user_cap_data_struct){0};
    if (syscall(SYS_capset, &header, sets) < 0)
        return fail_errno("cannot confine bailey-git");
    TRY(UNLESS_SHORT(landlock_limit_changes(&guard->job.lists[JOB_ROOTS])));
    guard->confined = true;
    return 0;
}

/* What cannot be done now is done later, or said at the end. */
static void serve(struct git_guard *guard)
{
    for (uint64_t pause = SYNC_MILLISECONDS;;) {
        SCOPED_MESSAGE request = {0};
        int result = message_await(
            STDIN_FILENO, guard->views.count && guard->sandbox >= 0 ? (int)pause : -1, &request);

        if (result == 0 && request.fd_count) {
            guard->sandbox = fd_take(&request.fds[0]);
            continue;
        }
        if (result < 0 && result != -ETIMEDOUT)
            return;
        uint64_t start = clock_milliseconds();
        VEC_EACH (view, &guard->views)
            if (confine(guard) == 0)
                git_view_sync(view);
        pause = MAX(SYNC_MILLISECONDS, (clock_milliseconds() - start) * SYNC_PAUSE_FACTOR);
        if (result == 0)
            answer(guard, 0);
    }
}

/* A view that could not be brought over stays, and needs no job. */
static int finish(struct git_guard *guard)
{
    struct pollfd ended = {.fd = guard->sandbox, .events = POLLIN};
    const char *why = NULL;
    int failure = 0;

    /* The first process of a namespace ends only when all the others have. */
    if (guard->sandbox >= 0) {
        pidfd_send_signal(guard->sandbox, SIGKILL, NULL, 0);
        TEMP_FAILURE_RETRY(poll(&ended, 1, -1));
    }
    TRY(confine(guard));
    VEC_EACH (view, &guard->views) {
        int result = view->folder < 0
                         ? 0
                         : finish_view(view, git_job_value(&guard->job, JOB_ID), &guard->job);

        if (result < 0 && why)
            git_note(&guard->notes, "%s", why);
        why = result < 0 ? arena_strdup(guard->job.arena, error_message()) : why;
        failure = result < 0 ? result : failure;
    }
    if (guard->job.lists[JOB_ARMED].count)
        TRY(git_sweep(&guard->job, &guard->notes));
    if (ftruncate(guard->file, 0) < 0)
        return fail_errno("cannot close the job of bailey-git");
    return failure ? fail(-failure, "%s", why ?: "out of memory") : 0;
}

static int work(struct git_guard *guard, const struct message *request)
{
    /* One that outlives its supervisor may still be at work. */
    if (request->fd_count != 1 || TEMP_FAILURE_RETRY(flock(guard->file = request->fds[0], LOCK_EX)))
        return fail_errno("cannot lock the job of bailey-git");
    TRY(git_job_read(&guard->job, guard->file));
    bool left = json_is_true(json_object_get(request->json, "left"));
    VEC_EACH (gitdir, &guard->job.lists[JOB_VIEWS]) {
        struct git_view view = {&guard->job, &guard->notes, *gitdir, .folder = -1};
        int result = left ? git_view_open(&view, git_job_value(&guard->job, JOB_ID), false) : 0;

        TRY(is_shortage(-result) ? result : VEC_PUSH(guard->job.arena, &guard->views, view));
    }
    if (!left && arm(guard) == 0)
        serve(guard);
    /* Until the supervisor has heard of a failure, it may be mounting the views. */
    TEMP_FAILURE_RETRY(poll(&(struct pollfd){STDIN_FILENO, POLLRDHUP, 0}, 1, left ? 0 : -1));
    return finish(guard);
}

int main(void)
{
    static const int stops[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE, SIGTTOU, SIGXFSZ};
    static struct arena arena;
    static struct git_guard guard = {.job.arena = &arena, .notes.arena = &arena, .sandbox = -1};
    SCOPED_MESSAGE request = {0};

    /* Whatever ends bailey, by its name, its job or its terminal, should spare this process. */
    ARRAY_EACH (stop, stops)
        signal(*stop, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    prctl(PR_SET_NAME, "git-guard");
    setsid();
    int result = isatty(STDIN_FILENO) ? -ENOTSOCK : message_await(STDIN_FILENO, -1, &request);
    if (result == -ENOTSOCK)
        say("bailey starts this program itself; see bailey run --help");
    else if (result < 0 && result != -EPIPE)
        say("bailey-git: %s", error_message());
    if (result < 0)
        return 1;
    descriptor_limit_raise();
    result = chdir("/") < 0 ? fail_errno("cannot leave its folder") : work(&guard, &request);
    answer(&guard, result);
    return result < 0;
}
