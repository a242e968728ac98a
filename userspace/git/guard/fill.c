/* Makes a view, from the host's gitdirs as they are. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "git/guard/base.h"
#include "git/guard/objects.h"
#include "git/guard/store.h"
#include "git/present.h"
#include "init/tree.h"

#define TRIES 100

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
        if (looked_at((*pair)[0], fstatat(host, (*pair)[0], &status, AT_SYMLINK_NOFOLLOW)) == 0 &&
            S_ISDIR(status.st_mode))
            TRY(make_folder(view, (*pair)[1]));
    return 0;
}

/* git-lfs follows neither a relative alternate nor an alternate's own. */
static int lend_objects(struct arena *arena, const char *gitdir, int view)
{
    const char *own = path_join(arena, gitdir, "objects");
    const char *lines =
        arena_printf(arena, "%s/" GIT_HOST_OBJECTS "\n", strchr(gitdir, '\n') ? ".." : gitdir);
    strings others = {0};

    NEED(own && lines);
    if (!entry_exists(view, GIT_HOST_OBJECTS))
        return 0;
    TRY(git_list_alternates(arena, own, &others));
    VEC_EACH (other, &others)
        NEED(lines = arena_printf(arena, "%s%s\n", lines, *other));
    return git_file_create(view, "objects/info/alternates",
                           &(struct git_file){.content = blob_of(lines)});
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
        return symlinkat(shown.content.data, folder, path_name(file->name)) < 0
                   ? fail_errno("cannot make %s", file->name)
                   : 0;
    /* A config is merged once, and against what the task was given. */
    if (git_part_of(file->name) == PART_CONFIG)
        file->content = shown.content;
    shown.mode = 0;
    return git_file_create(folder, path_name(file->name), &shown);
}

/* The index is left for later, and is empty for now. */
static int read_host(struct arena *arena, int host, struct git_listing *out)
{
    int result = -EAGAIN;

    for (int try = 0; try < TRIES && result == -EAGAIN; try++) {
        TRY(git_files_list(arena, host, false, out));
        VEC_EACH (file, &out->files)
            file->mode = text_is(file->name, "index") ? 0 : file->mode;
        result = git_files_load(arena, host, false, out);
    }
    return result;
}

static int fill_gitdir(struct git_view *view, const char *gitdir)
{
    static const char *const made[] = {"info/exclude", "info/attributes"};
    SCOPED_ARENA arena = {0};
    const char *below = arena_printf(&arena, GIT_VIEW "%s", gitdir + strlen(view->host));
    struct git_listing listing;
    struct git_context context;
    struct git_mark *mark;
    git_files base = {0};

    NEED(below);
    TRY(git_view_context(view, &arena, gitdir, &context));
    SCOPED_FD host = open_exact(AT_FDCWD, gitdir, O_PATH | O_DIRECTORY);
    TRY(host);
    SCOPED_FD to = git_folder_make(view->folder, below);
    TRY(to);
    TRY(read_host(&arena, host, &listing));
    TRY(make_folders(host, to));
    TRY(lend_objects(&arena, gitdir, to));
    VEC_EACH (file, &listing.files) {
        TRY(text_is(file->name, "index") ? git_file_create(to, "index", &(struct git_file){0})
                                         : show_file(&context, to, file));
        if (S_ISREG(file->mode) || S_ISLNK(file->mode))
            TRY(VEC_PUSH(&arena, &base, *file));
    }
    ARRAY_EACH (name, made)
        if (!git_files_find(&listing.files, *name).content.data)
            TRY(show_file(&context, to, &(struct git_file){*name, .modified.tv_sec = 1}));
    TRY(git_view_mark(view, gitdir, &mark));
    mark->host = listing.recent ? 0 : listing.signature;
    return git_base_save(view, gitdir, &base, &base);
}

static int print_index(struct git_context *context, struct blob host, int fd)
{
    struct git_index index;
    int differs = git_present_index(context, host, &index);

    if (differs <= 0)
        return differs ?: fd_write_all(fd, host.data, host.size);
    SCOPED_FD copy = dup(fd);
    FILE *stream = copy < 0 ? NULL : fdopen(copy, "w");
    if (!stream)
        return fail_errno("cannot write its index");
    fd_take(&copy);
    setvbuf(stream, NULL, _IONBF, 0);
    git_index_print(stream, &index, context->owner);
    return ferror(stream) | fclose(stream) ? fail_errno("cannot write its index") : 0;
}

/* It keeps its time, by which git knows which files to read again. */
static int fill_index(const struct git_view *view, struct git_context *context, int to)
{
    SCOPED_FD fd = open_exact(to, "index", O_WRONLY);
    struct stat status;

    if (fd == -ENOENT)
        return 0;
    TRY(fd);
    SCOPED_FD kept = git_base_keep_index(view, context->gitdir);
    TRY(kept);
    if (fstat(kept, &status) < 0)
        return fail_errno("cannot look at its index");
    void *map = mmap(NULL, status.st_size ?: 1, PROT_READ, MAP_PRIVATE | MAP_POPULATE, kept, 0);
    if (map == MAP_FAILED)
        return fail_errno("cannot read its index");
    int result = print_index(context, (struct blob){map, status.st_size}, fd);
    munmap(map, status.st_size ?: 1);
    TRY(result);
    return futimens(fd, (struct timespec[]){status.st_atim, status.st_mtim}) < 0
               ? fail_errno("cannot write its index")
               : 0;
}

static int complete_gitdir(struct git_view *view, const char *path)
{
    SCOPED_ARENA arena = {0};
    const char *gitdir = arena_printf(&arena, "%s%s", view->host, path + strlen(view->path));
    struct git_context context;
    struct git_listing shown;
    struct git_mark *mark;

    NEED(gitdir);
    SCOPED_FD to = open_exact(AT_FDCWD, path, O_PATH | O_DIRECTORY);
    TRY(to);
    TRY(git_view_context(view, &arena, gitdir, &context));
    TRY(fill_index(view, &context, to));
    TRY(git_lfs_lend(gitdir, path));
    TRY(git_files_list(&arena, to, true, &shown));
    TRY(git_view_mark(view, gitdir, &mark));
    mark->task = shown.recent ? 0 : shown.signature;
    mark->settled = true;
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
    /* Until it is locked, another sandbox may take it for abandoned and remove it. */
    for (int result = -ENOENT; result == -ENOENT || !entry_exists(host, name);) {
        fd_close(&view->folder);
        if (mkdirat(host, name, 0700) < 0)
            return fail_errno("cannot make %s", name);
        if ((result = git_view_open(view, id, false)) < 0 && result != -ENOENT) {
            unlinkat(host, name, AT_REMOVEDIR);
            return result;
        }
    }
    TRY(git_list_gitdirs(&arena, view->host, &gitdirs));
    VEC_EACH (gitdir, &gitdirs)
        TRY(fill_gitdir(view, *gitdir));
    return 0;
}

int git_view_arm(struct git_view *view)
{
    SCOPED_ARENA arena = {0};
    strings paths = {0};

    TRY(git_list_gitdirs(&arena, view->path, &paths));
    VEC_EACH (path, &paths)
        TRY(complete_gitdir(view, *path));
    SCOPED_FD fd = git_draft_open(view->folder, GIT_VIEW_JOB, 0600);
    TRY(fd);
    return git_job_write(view->job, JOB_ID, fd);
}
