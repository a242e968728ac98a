/* Merges the changes of the task and of the host to one gitdir, file by file, against a base. */
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "enforce/leftovers.h"
#include "git/guard/base.h"
#include "git/guard/objects.h"
#include "git/guard/store.h"
#include "git/hash.h"
#include "git/index.h"
#include "git/present.h"
#include "init/tree.h"

struct git_side {
    struct git_store store;
    struct git_listing listing;
};

struct git_round {
    struct git_view *view;
    struct arena *arena;
    bool last; /* the task has ended */
    struct git_side host, task;
    git_files base, next;
    struct git_context context;
    struct git_objects objects;
    bool intact, unsettled;
    const char *waits; /* why a file has to wait, or null */
};

struct file_versions {
    struct git_file base, host, task;
};

static void round_close(struct git_round *round)
{
    fd_close(&round->host.store.gitdir);
    fd_close(&round->task.store.gitdir);
    git_objects_close(&round->objects);
}

static bool are_same(const struct git_file *one, const struct git_file *other)
{
    return blob_is(one->content, other->content) && !((one->mode ^ other->mode) & S_IFMT);
}

static struct file_versions versions_of(const struct git_round *round, const char *name)
{
    return (struct file_versions){git_files_find(&round->base, name),
                                  git_files_find(&round->host.listing.files, name),
                                  git_files_find(&round->task.listing.files, name)};
}

/* Moves something of the task's to the host, under a name that git pays no heed to. */
static int set_aside(struct git_round *round, const char *from, const char *to, const char *why)
{
    struct git_view *view = round->view;
    const char *aside;

    TRY(leftover_move_aside(view->job->arena, from, to, git_job_value(view->job, JOB_ID), &aside));
    TRY(VEC_PUSH(view->job->arena, &view->set_aside, aside));
    return git_note(view->notes, "the task's %s is set aside as %s, since %s", to, aside, why);
}

static int leave_out(struct git_round *round, const struct git_file *task)
{
    const char *why = arena_strdup(round->arena, error_message());
    const char *from = path_join(round->arena, round->task.store.path, task->name);
    const char *to = path_join(round->arena, round->host.store.path, task->name);

    NEED(why && from && to);
    if (task->content.data && git_part_of(task->name) == PART_UNKNOWN && !strchr(task->name, '/'))
        return set_aside(round, from, to, why);
    return git_note(round->view->notes, "left out: the task's %s %s, since %s",
                    task->content.data ? "version of" : "removal of", to, why);
}

/* Two reftables cannot be merged here, so the task's becomes a repository to fetch from. */
static int rescue_reftable(struct git_round *round, const struct git_file *task)
{
    const char *name =
        arena_printf(round->arena, "unmerged-%s", git_job_value(round->view->job, JOB_ID));
    const char *config = arena_printf(round->arena,
                                      "[core]\n\trepositoryformatversion = 1\n[extensions]\n"
                                      "\trefstorage = reftable\n\tobjectformat = sha%d\n",
                                      round->context.hash_size == GIT_HASH_MAX ? 256 : 1);
    const char *objects = arena_printf(round->arena, "%s/objects\n", round->objects.gitdir);

    NEED(name && config && objects);
    const struct git_file files[] = {*task,
                                     {"config", .content = blob_of(config)},
                                     {"objects/info/alternates", .content = blob_of(objects)},
                                     {"refs/heads", .content = blob_of("")},
                                     {"HEAD", .content = blob_of("ref: refs/heads/.invalid\n")}};
    struct git_store store = {round->arena, name, .drafts = round->view->folder};
    TRY(leftover_remove_tree(round->host.store.gitdir, name));
    SCOPED_FD gitdir = git_folder_make(round->host.store.gitdir, name);
    TRY(store.gitdir = gitdir);
    ARRAY_EACH (file, files)
        TRY(git_store_put(&store, (struct git_file){.name = file->name}, *file));
    return git_note(round->view->notes,
                    "the host and the task both changed refs, and the host's stay; get the task's "
                    "with: git fetch %s/%s 'refs/*:refs/bailey/%s/*'",
                    round->host.store.path, name, git_job_value(round->view->job, JOB_ID));
}

/* Where both have moved a ref, the host's stays, and the task's commit gets a ref of its own. */
static int rescue(struct git_round *round, const struct git_file *task)
{
    if (task->content.data && text_is(task->name, REFTABLE))
        return rescue_reftable(round, task);
    if (git_part_of(task->name) != PART_REF || !task->content.data ||
        text_after(task->content.data, "ref:"))
        return leave_out(round, task);
    const char *name =
        arena_printf(round->arena, "refs/bailey/%s/%s", git_job_value(round->view->job, JOB_ID),
                     text_after(task->name, "refs/") ?: task->name);
    SCOPED_FD common = open_exact(AT_FDCWD, round->objects.gitdir, O_PATH | O_DIRECTORY);
    NEED(name);
    TRY(common);
    SCOPED_FD folder = tree_open_parent(common, "", name, true);
    TRY(folder);
    TRY(git_file_renew(folder, path_name(name), &(struct git_file){.content = task->content}));
    return git_note(round->view->notes,
                    "the host and the task both changed %s in %s; the host's stays, and the task's "
                    "is %s",
                    task->name, round->host.store.path, name);
}

static int admit(struct git_round *round, const struct file_versions *file, struct git_file *out)
{
    const struct git_file *task = &file->task;

    if (!task->content.data && !round->intact)
        return fail(EINVAL, "the task left no repository there");
    if ((task->content.data && !S_ISREG(task->mode)) ||
        (file->host.content.data && !S_ISREG(file->host.mode)))
        return fail(EINVAL, "it is not a regular file of at most %d MiB", GIT_FILE_BYTES_MAX >> 20);
    if (task->content.data && git_part_of(task->name) == PART_REF &&
        strspn(task->content.data, GIT_HEX) == 2 * round->context.hash_size &&
        !git_objects_have(&round->objects, task->content.data))
        return fail(EINVAL, "the object %.*s is missing", (int)(2 * round->context.hash_size),
                    task->content.data);
    *out = *task;
    /* Git reads again each file that is as new as the index, so the older time is the safe one. */
    if (text_is(task->name, "index") && file->host.content.data &&
        file->host.modified.tv_sec <= task->modified.tv_sec)
        out->modified = (struct timespec){file->host.modified.tv_sec, 0};
    TRY(git_admit(&round->context, task->name,
                  (struct git_versions){file->base.content, file->host.content, task->content},
                  &out->content));
    out->mode = out->content.data ? S_IFREG : 0;
    return 0;
}

static int tell(struct git_round *round, const char *name)
{
    struct git_context *context = &round->context;
    const char *path = path_join(round->arena, context->gitdir, name);

    NEED(path);
    round->unsettled |= context->dropped.count;
    if (round->last)
        TRY(git_note_dropped(round->view->notes, path, &context->dropped));
    VEC_EACH (remark, &context->remarks)
        TRY(git_note(round->view->notes, "%s", *remark));
    return 0;
}

/* A try that was cut short after it had written the file may have left its lock there. */
static bool may_be_locked(const struct git_round *round, const struct file_versions *file)
{
    return round->last && !are_same(&file->host, &file->base) &&
           !are_same(&file->task, &file->base) &&
           (!file->host.content.data || S_ISREG(file->host.mode));
}

/* Gives what both sides have afterwards. */
static int merge_file(struct git_round *round, const struct file_versions *file,
                      struct git_file *out)
{
    struct git_file merged = file->host;

    round->context.dropped.count = round->context.remarks.count = 0;
    if (!are_same(&file->task, &file->base) && !are_same(&file->task, &file->host))
        TRY(admit(round, file, &merged));
    if (!are_same(&merged, &file->host) || may_be_locked(round, file))
        TRY(git_store_put(&round->host.store, file->host, merged));
    if (!round->last && !are_same(&file->host, &file->base) && !are_same(&merged, &file->task)) {
        struct git_file shown = merged;

        if (merged.content.data && !S_ISREG(merged.mode))
            return 0;
        TRY(git_present(&round->context, merged.name, merged.content, &shown.content));
        TRY(git_store_put(&round->task.store, file->task, shown));
    }
    *out = merged;
    return tell(round, merged.name);
}

static int sync_file(struct git_round *round, const struct file_versions *file)
{
    struct git_file kept = file->base;
    int result = 0;

    /* Else a task could give a remote another URL in two steps. */
    if (round->last || git_part_of(kept.name) != PART_CONFIG)
        result = merge_file(round, file, &kept);
    else
        round->unsettled |= !are_same(&file->task, &file->base);
    if (result == -EINVAL || result == -EEXIST || result == -ENAMETOOLONG) {
        round->unsettled = true;
        result = !round->last        ? 0
                 : result == -EEXIST ? rescue(round, &file->task)
                                     : leave_out(round, &file->task);
    }
    if (result == -EAGAIN)
        NEED(round->waits = arena_strdup(round->arena, error_message()));
    else
        TRY(result);
    return kept.content.data ? VEC_PUSH(round->arena, &round->next, kept) : 0;
}

/* The config says how long objects' names are, and a deleted ref may be in the way of a new one. */
enum sync_pass {
    PASS_CONFIG,
    PASS_DELETIONS,
    PASS_REST
};

static int sync_files(struct git_round *round, enum sync_pass pass)
{
    const git_files *sides[] = {&round->base, &round->host.listing.files,
                                &round->task.listing.files};
    struct name_index done = {0};

    ARRAY_EACH (side, sides) {
        VEC_EACH (named, *side) {
            size_t count = done.count;

            TRY(name_index_add(round->arena, &done, blob_of(named->name)));
            struct file_versions file = versions_of(round, named->name);
            bool gone =
                file.base.content.data && !(file.host.content.data && file.task.content.data);
            if (done.count > count && pass == (git_part_of(named->name) == PART_CONFIG ? PASS_CONFIG
                                               : gone ? PASS_DELETIONS
                                                      : PASS_REST))
                TRY(sync_file(round, &file));
        }
    }
    return 0;
}

/* The host's git status would enter the repository there, whose settings are not yet checked. */
static bool adds_gitlink(struct git_round *round)
{
    struct file_versions file = versions_of(round, "index");
    size_t size = round->context.hash_size;
    struct git_index host, task;

    return !are_same(&file.task, &file.base) &&
           (git_index_read(round->arena, file.host.content, size, &host) < 0 ||
            git_index_read(round->arena, file.task.content, size, &task) < 0 || task.split ||
            git_index_adds_gitlink(&task, &host));
}

static int land_objects(struct git_round *round)
{
    struct git_view *view = round->view;
    struct git_repository repository;

    TRY(git_describe(round->arena, round->host.store.path, &repository));
    round->objects = (struct git_objects){.arena = round->arena,
                                          .job = view->job,
                                          .notes = view->notes,
                                          .gitdir = repository.common,
                                          .hash_size = round->context.hash_size,
                                          .drafts = view->folder};
    if (!path_within(repository.common, view->host))
        return git_objects_open(&round->objects);
    const char *path =
        arena_printf(round->arena, "%s%s", view->path, repository.common + strlen(view->host));
    NEED(path);
    TRY(git_objects_open(&round->objects));
    TRY(git_objects_land(&round->objects, path, &view->packs));
    TRY(git_lfs_land(&round->objects, path));
    return round->last ? 0 : git_lfs_lend(repository.common, path);
}

static int open_side(struct git_round *round, const char *path, struct git_side *side)
{
    side->store = (struct git_store){round->arena, path, .drafts = round->view->folder};
    TRY(side->store.gitdir = open_exact(AT_FDCWD, path, O_PATH | O_DIRECTORY));
    return git_files_list(round->arena, side->store.gitdir, side == &round->task, &side->listing);
}

static int load_side(struct git_round *round, struct git_side *side)
{
    TRY(git_files_load(round->arena, side->store.gitdir, side == &round->task, &side->listing));
    side->store.packed = git_files_find(&side->listing.files, PACKED_REFS);
    int result = git_files_unify(round->arena, &side->listing.files);
    /* What the task did to its other refs is then not known, so none is taken for deleted. */
    if (result != -EINVAL || side != &round->task || !round->last)
        return result;
    round->intact = false;
    TRY(git_note(round->view->notes, "left out: the task's refs in %s, since %s",
                 round->host.store.path, error_message()));
    VEC_EACH (file, &side->listing.files)
        if (text_is(file->name, PACKED_REFS) || text_is(file->name, REFTABLE_LIST))
            file->content = (struct blob){0};
    return git_files_unify(round->arena, &side->listing.files);
}

static int check_new_file(struct git_round *round, const char *name, struct git_file *out)
{
    struct blob task;

    *out = (struct git_file){.name = name};
    TRY(git_file_read(round->arena, round->task.store.gitdir, name, &task, NULL));
    return git_admit(&round->context, name, (struct git_versions){.task = task}, &out->content);
}

/* The first files of a linked work tree's gitdir, or the folders of a submodule's. */
static int found_gitdir(struct git_round *round, const char *host, const struct git_file *links)
{
    struct git_view *view = round->view;
    SCOPED_FD top = open_exact(AT_FDCWD, view->host, O_PATH | O_DIRECTORY);
    struct blob alternates;

    TRY(top);
    TRY(git_base_save(view, host, &(git_files){0}, &(git_files){0}));
    SCOPED_FD gitdir = git_folder_make(top, host + strlen(view->host) + 1);
    TRY(gitdir);
    if (links)
        return git_file_renew(gitdir, links[0].name, &links[0])
                   ?: git_file_renew(gitdir, links[1].name, &links[1]);
    SCOPED_FD info = git_folder_make(gitdir, "objects/info");
    SCOPED_FD packs = git_folder_make(gitdir, "objects/pack");
    SCOPED_FD refs = git_folder_make(
        gitdir, entry_exists(round->task.store.gitdir, REFTABLE) ? "refs" : "refs/tags");
    TRY(info < 0 ? info : packs < 0 ? packs : refs);
    if (git_file_read(round->arena, round->task.store.gitdir, "objects/info/alternates",
                      &alternates, NULL) < 0)
        return 0;
    TRY(git_file_renew(info, "alternates", &(struct git_file){.content = alternates}));
    TRY(git_objects_dissociate(round->arena, view->job, host, alternates));
    return 0;
}

/* Returns 1 if a gitdir that the task made now has a place on the host. */
static int adopt(struct git_round *round, const char *host)
{
    bool linked = entry_exists(round->task.store.gitdir, "commondir");
    const char *above = path_parent(round->arena, host);
    struct git_file links[2];

    NEED(above);
    if (entry_exists(AT_FDCWD, host) && !git_base_exists(round->view, host))
        return set_aside(round, round->task.store.path, host, "the host has made one too");
    round->context = (struct git_context){
        .arena = round->arena, .gitdir = host, .roots = &round->view->job->lists[JOB_ROOTS]};
    int result = linked ? check_new_file(round, "commondir", &links[0])
                              ?: check_new_file(round, "gitdir", &links[1])
                 : text_is(path_name(above), "worktrees") ? fail(EINVAL, "it has no commondir")
                                                          : 0;
    if (result < 0 && !is_shortage(-result))
        return git_note(round->view->notes, "left out: the task's %s, since %s", host,
                        error_message());
    TRY(result ?: found_gitdir(round, host, linked ? links : NULL));
    return 1;
}

static int merge_all(struct git_round *round)
{
    struct git_view *view = round->view;
    const git_files *files = &round->task.listing.files;
    const char *host = round->host.store.path;

    round->intact = S_ISREG(git_files_find(files, "HEAD").mode) &&
                    (S_ISREG(git_files_find(files, "commondir").mode) ||
                     (S_ISREG(git_files_find(files, "config").mode) &&
                      S_ISDIR(type_at(round->task.store.path, "refs"))));
    TRY(load_side(round, &round->task));
    TRY(load_side(round, &round->host));
    TRY(git_base_load(view, round->arena, host, &round->base));
    if ((round->unsettled = !round->last && (!round->intact || adds_gitlink(round))))
        return 0;
    TRY(sync_files(round, PASS_CONFIG));
    if (round->waits)
        return fail(EAGAIN, "%s", round->waits);
    TRY(git_view_context(view, round->arena, host, &round->context));
    TRY(land_objects(round));
    TRY(sync_files(round, PASS_DELETIONS));
    TRY(sync_files(round, PASS_REST));
    TRY(git_base_save(view, host, &round->next, &round->base));
    return round->waits ? fail(EAGAIN, "%s", round->waits) : 0;
}

int git_gitdir_sync(struct git_view *view, const char *path, bool last)
{
    SCOPED_ARENA arena = {0};
    SCOPED(round_close)
    struct git_round round = {view, &arena, last, .host.store.gitdir = -1, .task.store.gitdir = -1};
    const char *host = arena_printf(&arena, "%s%s", view->host, path + strlen(view->path));
    struct git_mark *mark;
    int adopted = 1;

    NEED(host);
    bool is_new = !git_base_exists(view, host) || git_base_is_empty(view, host);
    /* It may have been set aside with the gitdir that held it. */
    if ((is_new && !last) || !entry_exists(AT_FDCWD, path))
        return 0;
    TRY(open_side(&round, path, &round.task));
    if (is_new)
        TRY(adopted = adopt(&round, host));
    if (!adopted || !entry_exists(AT_FDCWD, host))
        return 0;
    TRY(open_side(&round, host, &round.host));
    TRY(git_view_mark(view, host, &mark));

    struct git_mark now = {round.host.listing.signature, round.task.listing.signature, true};
    if (!last && now.task == mark->task && now.host == mark->host)
        return 0;
    TRY(git_view_context(view, &arena, host, &round.context));
    if (last && now.task == mark->task && mark->settled)
        return land_objects(&round);
    *mark = (struct git_mark){0};
    TRY(merge_all(&round));
    *mark = (struct git_mark){round.host.listing.recent ? 0 : now.host,
                              round.task.listing.recent ? 0 : now.task, !round.unsettled};
    return 0;
}
