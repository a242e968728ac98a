#include "git/guard/view.h"

#include <limits.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "enforce/leftovers.h"
#include "git/guard/objects.h"
#include "git/guard/store.h"
#include "git/hash.h"
#include "git/present.h"
#include "init/tree.h"

#define TRIES 100
#define PAUSE_MICROSECONDS 50000
#define BASE "base"
#define JOB "job"
#define BASE_NAME_SIZE (sizeof(BASE) + GIT_HEX_SIZE)

static void name_base(const struct git_view *view, const char *gitdir, char name[BASE_NAME_SIZE])
{
    const char *below = gitdir + strlen(view->host);

    SHA1Data((const uint8_t *)below, strlen(below), stpcpy(name, BASE "/"));
}

bool git_base_exists(const struct git_view *view, const char *gitdir)
{
    char name[BASE_NAME_SIZE];

    name_base(view, gitdir, name);
    return entry_exists(view->folder, name);
}

int git_base_load(const struct git_view *view, struct arena *arena, const char *gitdir,
                  git_files *out)
{
    char name[BASE_NAME_SIZE];
    struct blob bytes;

    name_base(view, gitdir, name);
    SCOPED_FD fd = open_exact(view->folder, name, O_RDONLY | O_NONBLOCK);
    TRY(fd);
    TRY(fd_read_all(arena, fd, (size_t)8 * GIT_FILE_BYTES_MAX, &bytes));
    TRY(git_files_decode(arena, bytes, out));
    return git_files_unify(arena, out);
}

int git_base_save(const struct git_view *view, const char *gitdir, const git_files *files)
{
    SCOPED_ARENA scratch = {0};
    struct git_file base = {0};
    char name[BASE_NAME_SIZE];

    name_base(view, gitdir, name);
    TRY(git_files_encode(&scratch, files, &base.content));
    unlinkat(view->folder, DRAFT, 0);
    TRY(git_file_create(view->folder, DRAFT, &base));
    SCOPED_FD folder = git_folder_make(view->folder, BASE);
    TRY(folder);
    return renameat(view->folder, DRAFT, folder, path_name(name)) < 0
               ? fail_errno("cannot keep a record of its files")
               : 0;
}

/* It also sets the umask, to what a shared repository asks for. */
int git_view_context(const struct git_view *view, struct arena *arena, const char *gitdir,
                     struct git_context *out)
{
    static mode_t own_mask = -1;
    const struct git_job *job = view->job;
    struct git_repository repository;
    struct stat status;

    TRY(git_describe(arena, gitdir, &repository));
    git_settings settings = git_settings_at(arena, repository.common, "config");
    bool shared = git_setting_is_on(git_setting_find(&settings, "core.sharedrepository")) &&
                  stat(repository.common, &status) == 0;
    own_mask = own_mask == (mode_t)-1 ? umask(0) : own_mask;
    umask(shared ? ~status.st_mode & 077 : own_mask);
    *out = (struct git_context){.arena = arena,
                                .gitdir = gitdir,
                                .roots = &job->lists[JOB_ROOTS],
                                .hash_size = git_hash_size(&settings),
                                .owner = git_job_number(job, JOB_OWNER)};
    return git_context_restrict(out, &job->lists[JOB_DENIED], &job->lists[JOB_FIXED]);
}

int git_view_mark(struct git_view *view, const char *gitdir, struct git_mark **out)
{
    struct arena *lasting = view->job->arena;
    int place = name_index_find(&view->gitdirs, blob_of(gitdir));

    if (place < 0) {
        NEED(gitdir = arena_strdup(lasting, gitdir));
        TRY(VEC_PUSH(lasting, &view->marks, (struct git_mark){0}));
        TRY(place = name_index_add(lasting, &view->gitdirs, blob_of(gitdir)));
    }
    *out = &view->marks.at[place];
    return 0;
}

int git_view_open(struct git_view *view, const char *id, bool alone)
{
    const char *folder = arena_printf(view->job->arena, "%s/" GIT_VIEW_PREFIX "%s", view->host, id);

    NEED(folder && (view->path = path_join(view->job->arena, folder, GIT_VIEW)));
    SCOPED_FD fd = open_exact(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY);
    TRY(fd);
    if (flock(fd, alone ? LOCK_EX | LOCK_NB : LOCK_SH) < 0)
        return errno == EWOULDBLOCK ? -EBUSY : fail_errno("cannot lock %s", folder);
    view->folder = fd_take(&fd);
    return 0;
}

static int make_folder(int top, const char *path)
{
    SCOPED_FD made = git_folder_make(top, path);

    return made < 0 ? made : 0;
}

/* Each of the host's folders is there, to be filled or to be mounted on. */
static int make_folders(int host, int view)
{
    static const char *const pairs[][2] = {
        {"refs/heads", "refs/heads"},  {"refs/tags", "refs/tags"},
        {"objects", "objects/pack"},   {"objects", "objects/info"},
        {"objects", GIT_HOST_OBJECTS}, {"lfs/objects", "lfs/" GIT_HOST_OBJECTS},
    };
    SCOPED_DIR *dir = dir_open(host, ".");
    struct stat status;

    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        if (S_ISDIR(dir_entry_type(dir, entry)) && !git_is_view_name(entry->d_name))
            TRY(make_folder(view, entry->d_name));
    ARRAY_EACH (pair, pairs)
        if (fstatat(host, (*pair)[0], &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode))
            TRY(make_folder(view, (*pair)[1]));
    if (!entry_exists(view, GIT_HOST_OBJECTS))
        return 0;
    return git_file_create(view, "objects/info/alternates",
                           &(struct git_file){.content = blob_of("../" GIT_HOST_OBJECTS "\n")});
}

static int show_file(struct git_context *context, int view, struct git_file *file)
{
    struct git_file shown = *file;

    if (!S_ISLNK(file->mode))
        TRY(git_present(context, file->name, file->content, &shown.content));
    if (!shown.content.data || (file->content.data && !S_ISREG(file->mode) && !S_ISLNK(file->mode)))
        return 0;
    SCOPED_FD folder = tree_open_parent(view, "", file->name, true);
    TRY(folder);
    if (S_ISLNK(file->mode))
        return symlinkat(file->content.data, folder, path_name(file->name)) < 0
                   ? fail_errno("cannot make %s", file->name)
                   : 0;
    /* A config is merged once, and against what the task was given. */
    if (git_part_of(file->name) == PART_CONFIG)
        file->content = shown.content;
    shown.mode = 0;
    return git_file_create(folder, path_name(file->name), &shown);
}

static int read_host(struct arena *arena, int host, struct git_listing *out)
{
    int result = -EAGAIN;

    for (int try = 0; try < TRIES && result == -EAGAIN; try++)
        result = git_files_list(arena, host, false, out) ?: git_files_load(arena, host, false, out);
    return result;
}

static int fill_gitdir(struct git_view *view, const char *gitdir)
{
    static const char *const made[] = {"info/exclude", "info/attributes"};
    SCOPED_ARENA arena = {0};
    const char *below = arena_printf(&arena, GIT_VIEW "%s", gitdir + strlen(view->host));
    const char *path = arena_printf(&arena, "%s%s", view->path, gitdir + strlen(view->host));
    struct git_listing listing, shown;
    struct git_context context;
    struct git_mark *mark;
    git_files base = {0};

    NEED(below && path);
    TRY(git_view_context(view, &arena, gitdir, &context));
    SCOPED_FD host = open_exact(AT_FDCWD, gitdir, O_PATH | O_DIRECTORY);
    SCOPED_FD to = git_folder_make(view->folder, below);
    TRY(host);
    TRY(to);
    TRY(read_host(&arena, host, &listing));
    TRY(make_folders(host, to));
    VEC_EACH (file, &listing.files) {
        TRY(show_file(&context, to, file));
        if (S_ISREG(file->mode) || S_ISLNK(file->mode))
            TRY(VEC_PUSH(&arena, &base, *file));
    }
    ARRAY_EACH (name, made)
        if (!git_files_find(&listing.files, *name).content.data)
            TRY(show_file(&context, to, &(struct git_file){*name, .modified.tv_sec = 1}));
    TRY(git_lfs_lend(gitdir, path));
    TRY(git_base_save(view, gitdir, &base));
    TRY(git_files_list(&arena, to, true, &shown));
    TRY(git_view_mark(view, gitdir, &mark));
    *mark = (struct git_mark){listing.recent ? 0 : listing.signature,
                              shown.recent ? 0 : shown.signature, true};
    VEC_EACH (remark, &context.remarks)
        TRY(git_note(view->notes, "%s", *remark));
    return 0;
}

int git_view_create(struct git_view *view)
{
    const char *id = git_job_value(view->job, JOB_ID);
    SCOPED_FD host = open_exact(AT_FDCWD, view->host, O_PATH | O_DIRECTORY);
    SCOPED_ARENA arena = {0};
    const char *name = arena_printf(&arena, GIT_VIEW_PREFIX "%s", id);
    strings gitdirs = {0};

    TRY(host);
    NEED(name);
    if (mkdirat(host, name, 0700) < 0)
        return fail_errno("cannot make %s", name);
    TRY(git_view_open(view, id, false));
    TRY(git_list_gitdirs(&arena, view->host, &gitdirs));
    VEC_EACH (gitdir, &gitdirs)
        TRY(fill_gitdir(view, *gitdir));
    return 0;
}

int git_view_arm(struct git_view *view)
{
    SCOPED_FD fd = git_draft_open(view->folder, JOB, 0600);

    TRY(fd);
    return git_job_write(view->job, JOB_ID, fd);
}

/* One gitdir's failure does not hold up the others. */
static int sync_all(struct git_view *view, bool last)
{
    SCOPED_ARENA arena = {0};
    strings gitdirs = {0};
    const char *why = NULL;
    int failure = 0;

    TRY(git_list_gitdirs(&arena, view->path, &gitdirs));
    VEC_EACH (gitdir, &gitdirs) {
        int result = UNLESS_SHORT(git_gitdir_sync(view, *gitdir, last));

        if (result < 0)
            NEED(why = arena_strdup(&arena, error_message()));
        failure = result < 0 ? result : failure;
    }
    return failure ? fail(-failure, "%s", why) : 0;
}

int git_view_sync(struct git_view *view)
{
    return sync_all(view, false);
}

/*
 * Git in the sandbox prunes a linked work tree that it cannot see, so one goes only if the host
 * lacks it too.
 */
static int remove_work_trees(struct git_view *view)
{
    SCOPED_ARENA arena = {0};
    struct git_repository found;
    strings gitdirs = {0};

    TRY(git_list_gitdirs(&arena, view->host, &gitdirs));
    VEC_EACH (gitdir, &gitdirs) {
        const char *shown = arena_printf(&arena, "%s%s", view->path, *gitdir + strlen(view->host));

        NEED(shown);
        if (entry_exists(AT_FDCWD, shown) || !git_base_exists(view, *gitdir))
            continue;
        TRY(git_describe(&arena, *gitdir, &found));
        if (text_is(found.common, *gitdir) || !found.work_tree ||
            type_at(found.work_tree, ".git") ||
            (type_at(*gitdir, "locked") &&
             !path_within_any(found.work_tree, &view->job->lists[JOB_ROOTS])))
            continue;
        SCOPED_FD common = open_exact(AT_FDCWD, found.common, O_PATH | O_DIRECTORY);
        SCOPED_FD all = common < 0 ? common : open_exact(common, "worktrees", O_PATH | O_DIRECTORY);
        TRY(all);
        TRY(leftover_remove_tree(all, path_name(*gitdir)));
        unlinkat(common, "worktrees", AT_REMOVEDIR);
    }
    return 0;
}

int git_view_finish(struct git_view *view, const char *id)
{
    int result = entry_exists(view->folder, JOB) ? -EAGAIN : 0;
    char name[NAME_MAX];

    if (result && geteuid() != 0)
        TRY(leftover_open_up(view->folder, GIT_VIEW));
    for (int try = 0; try < TRIES && result == -EAGAIN; try++)
        if ((result = sync_all(view, true) ?: remove_work_trees(view)) == -EAGAIN)
            usleep(PAUSE_MICROSECONDS);
    if (result < 0)
        return fail(-result,
                    "not all of the task's work has reached %s: %s. It waits in %s, and the next "
                    "sandbox that may write there brings it over",
                    view->host, error_message(), view->path);
    SCOPED_FD host = open_exact(AT_FDCWD, view->host, O_PATH | O_DIRECTORY);
    TRY(host);
    unlinkat(view->folder, JOB, 0);
    snprintf(name, sizeof(name), GIT_VIEW_PREFIX "%s", id);
    return leftover_remove_tree(host, name);
}
