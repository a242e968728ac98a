#include "sandbox/git_link.h"

#include <inttypes.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/aside.h"
#include "base/text.h"
#include "git/job.h"
#include "git/repository.h"
#include "ipc/message.h"
#include "plan/resolve/host_settings.h"
#include "sandbox/sandbox.h"

#define PROGRAM "bailey-git"
#define JOBS "git"
#define SYNC_MILLISECONDS 3000

static void tell(const struct event_sink *sink, const char *sentence)
{
    sandbox_tell(sink, "git", "baseline:git", sentence);
}

/* Returns the failure in the last of the answers, until only `left` are owed. */
static int await(struct git_link *link, const struct event_sink *sink, unsigned left, int patience)
{
    int result = 0;

    for (; link->owed > left; link->owed--) {
        SCOPED_MESSAGE answer = {0};
        const json_t *note;
        size_t index;

        if ((result = message_await(link->helper.socket, patience, &answer)) < 0)
            return fail_within(result, PROGRAM);
        json_array_foreach (json_object_get(answer.json, "notes"), index, note)
            tell(sink, json_string_value(note) ?: "");
        json_array_foreach (json_object_get(answer.json, "settings"), index, note)
            sandbox_tell(sink, "setting", HOST_SETTINGS_LABEL, json_string_value(note) ?: "");
        result = message_failure(answer.json);
    }
    return result;
}

static int launch(struct git_link *link, const struct caller *caller, int job, bool left)
{
    SCOPED_FD program = helper_open(PROGRAM, NULL);

    TRY(program);
    pid_t pid = helper_run(program, HELPER_OWNER, caller, (struct helper_setup){.name = PROGRAM},
                           &link->helper);
    TRY(pid);
    move_aside(pid);
    TRY(message_send(link->helper.socket, json_pack("{sb}", "left", left), &job, 1));
    link->owed = left ? 1 : 2;
    return 0;
}

static bool overlap(const strings *one, const strings *other)
{
    VEC_EACH (path, one)
        VEC_EACH (each, other)
            if (path_within(*path, *each) || path_within(*each, *path))
                return true;
    return false;
}

/* What another task has written in the same folders is not the user's, though it is there first. */
static int note_other_tasks(struct git_job *job, int state)
{
    SCOPED_DIR *dir = dir_open(state, JOBS);
    uint64_t since = UINT64_MAX;

    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        SCOPED_FD fd = open_exact(dirfd(dir), entry->d_name, O_RDONLY);
        SCOPED_ARENA scratch = {0};
        struct git_job other = {.arena = &scratch};

        if (fd >= 0 && git_job_read(&other, fd) == 0 &&
            overlap(&job->lists[JOB_ROOTS], &other.lists[JOB_ROOTS]) &&
            git_job_number(&other, JOB_STARTED) < since)
            since = git_job_number(&other, JOB_STARTED);
    }
    return since == UINT64_MAX ? 0 : git_job_add(job, JOB_SINCE, "%" PRIu64, since);
}

/* Under --review only --out reaches the host, and a grant of one file holds no repository. */
static int list_roots(const struct plan *plan, struct git_job *job)
{
    const struct resolved *resolved = &plan->resolved;

    VEC_EACH (path, &resolved->writable)
        if (!plan->review.wanted &&
            (S_ISDIR(type_at(*path, "")) || strings_have(&resolved->missing, *path)))
            TRY(VEC_PUSH(job->arena, &job->lists[JOB_ROOTS], *path));
    VEC_EACH (path, &resolved->git.work_trees)
        TRY(VEC_PUSH(job->arena, &job->lists[JOB_ROOTS], *path));
    return resolved->outputs[OUTPUT_FOLDER]
               ? VEC_PUSH(job->arena, &job->lists[JOB_ROOTS], resolved->outputs[OUTPUT_FOLDER])
               : 0;
}

/* Returns 1 if there is any place where the task could leave one. */
static int list_settings(const struct plan *plan, struct git_job *job)
{
    const char *output = plan->resolved.outputs[OUTPUT_FOLDER];
    bool wanted = job->lists[JOB_ROOTS].count;
    struct host_settings list;

    if (!plan->review.wanted)
        job->lists[JOB_GRANTS] = plan->resolved.writable;
    if (!wanted && !job->lists[JOB_GRANTS].count)
        return 0;
    TRY(host_settings_load(job->arena, &list));
    job->lists[JOB_PATTERNS] = list.patterns;
    job->lists[JOB_PASSED_OVER] = list.passed_over;
    if (output)
        TRY(git_job_add(job, JOB_OUTPUT, "%s", output));
    if (policy_value(plan->policy, SETTING_PROTECT_SETTINGS))
        TRY(git_job_add(job, JOB_PROTECTS, "yes"));
    VEC_EACH (grant, &job->lists[JOB_GRANTS])
        wanted |= host_settings_have_grant(&list, *grant);
    return wanted;
}

static int describe(const struct sandbox *sandbox, struct git_job *job)
{
    const struct plan *plan = sandbox->plan;

    TRY(git_job_begin(job, sandbox->id, plan->caller));
    job->lists[JOB_VIEWS] = plan->git_views;
    job->lists[JOB_DENIED] = plan->denied;
    job->lists[JOB_FIXED] = plan->fixed;
    if (caller_is_root(plan->caller) && !policy_is_root(plan->policy))
        TRY(git_job_add(job, JOB_OWNER, "%u", inside_id(0)));
    if (plan->host->bpf_lsm && !policy_audits(plan->policy))
        TRY(git_job_add(job, JOB_BY_PATH, "yes"));
    return note_other_tasks(job, sandbox->machine.state.fd);
}

int git_link_start(struct sandbox *sandbox)
{
    const struct plan *plan = sandbox->plan;
    const struct state *state = &sandbox->machine.state;
    struct git_job job = {.arena = plan->arena};

    VEC_EACH (warning, &plan->resolved.git.warnings)
        tell(sandbox->sink, *warning);
    TRY(list_roots(plan, &job));
    int wanted = list_settings(plan, &job);
    if (wanted <= 0)
        return wanted;
    TRY(describe(sandbox, &job));
    const char *path = arena_printf(plan->arena, "%s/" JOBS "/%s", state->path, sandbox->id);
    NEED(path);
    if (mkdirat(state->fd, JOBS, 0700) < 0 && errno != EEXIST)
        return fail_errno("cannot make the folder for the jobs of " PROGRAM);
    TRY(record_add(&sandbox->record, ENTRY_GIT, path));
    SCOPED_FD file = open(path, O_RDWR | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return fail_errno("cannot make %s", path);
    TRY(git_job_write(&job, JOB_ID, file));
    return launch(&sandbox->git, plan->caller, file, false);
}

int git_link_await_views(struct sandbox *sandbox)
{
    struct arena *arena = sandbox->plan->arena;
    struct git_link *link = &sandbox->git;

    if (sandbox->plan->git_views.count)
        TRY(await(link, sandbox->sink, 1, -1));
    VEC_EACH (gitdir, &sandbox->plan->git_views) {
        const char *folder = arena_printf(arena, "%s/" GIT_VIEW_PREFIX "%s", *gitdir, sandbox->id);

        NEED(folder);
        SCOPED_FD fd = open_exact(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY);
        TRY(fd);
        if (flock(fd, LOCK_SH) < 0)
            return fail_errno("cannot lock %s", folder);
        TRY(VEC_PUSH(arena, &link->locks, fd));
        fd_take(&fd);
    }
    return 0;
}

int git_link_arm(struct sandbox *sandbox)
{
    struct git_link *link = &sandbox->git;

    if (link->helper.socket < 0)
        return 0;
    TRY(await(link, sandbox->sink, 1, -1));
    TRY(await(link, sandbox->sink, 0, -1));
    return message_send(link->helper.socket, json_object(), &sandbox->init.pidfd, 1);
}

/* While it is still busy with an earlier request, no command waits for it. */
void git_link_sync(struct sandbox *sandbox)
{
    struct git_link *link = &sandbox->git;

    if (!link->locks.count || await(link, sandbox->sink, 0, 0) < 0 ||
        message_send(link->helper.socket, json_object(), NULL, 0) < 0)
        return;
    link->owed++;
    await(link, sandbox->sink, 0, SYNC_MILLISECONDS);
}

/* If it has been killed, its job is still in the record. */
int git_link_finish(struct sandbox *sandbox)
{
    struct git_link *link = &sandbox->git;
    int result = 0;

    if (link->helper.socket >= 0) {
        link->owed++;
        result = shutdown(link->helper.socket, SHUT_WR) < 0
                     ? fail_errno("cannot tell " PROGRAM " that the task has ended")
                     : await(link, sandbox->sink, 0, -1);
    }
    helper_stop(&link->helper, -1);
    for (; link->locks.count; link->locks.count--)
        fd_close(&link->locks.at[link->locks.count - 1]);
    return result == -EPIPE ? 0 : result;
}

int git_job_undo(const char *path)
{
    SCOPED_FD file = open(path, O_RDWR | O_APPEND | O_NOFOLLOW | O_CLOEXEC);
    SCOPED_ARENA arena = {0};
    struct git_job job = {.arena = &arena};
    struct git_link link = {.helper = HELPER_NONE};
    const strings *user = &job.lists[JOB_USER];

    if (file < 0)
        return errno == ENOENT ? 0 : fail_errno("cannot open %s", path);
    TRY(git_job_read(&job, file));
    if (user->count == 4) {
        struct caller caller = {.uid = strtoul(user->at[0], NULL, 10),
                                .gid = strtoul(user->at[1], NULL, 10),
                                .name = user->at[2],
                                .home = user->at[3]};

        caller.privileged = caller.uid != geteuid();
        int result = launch(&link, &caller, file, true) ?: await(&link, NULL, 0, -1);
        helper_stop(&link.helper, -1);
        TRY(result);
    }
    return unlink(path) < 0 ? fail_errno("cannot remove %s", path) : 0;
}
