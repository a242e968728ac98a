/* Before the task: the layers that take its writes, and a note of what the folders hold. */
#include <unistd.h>

#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "policy/compile/decide.h"
#include "review/content.h"
#include "review/git.h"
#include "review/git_index.h"
#include "review/host_settings.h"
#include "review/resume.h"
#include "review/store.h"

struct surveyor {
    struct review *review;
    const struct caller *caller;
    const char *foreign; /* the first entry that an overlay cannot copy for the command */
    uint64_t newest;
};

static int survey(struct surveyor *surveyor, int folder, const char *name, const char *path,
                  const struct path_walk *walk, bool is_root);

static int survey_folder(struct surveyor *surveyor, int parent, const char *name, const char *path,
                         const struct path_walk *above)
{
    SCOPED_DIR *dir = dir_open(parent, name);

    /* What is not noted counts as new, and so conflicts with whatever is there. */
    if (!dir)
        return errno == EACCES || errno == ENOENT ? 0 : fail_errno("cannot list %s", path);
    for (const struct dirent *entry; (entry = dir_next(dir));) {
        const char *below = path_join(surveyor->review->arena, path, entry->d_name);
        struct path_walk walk = *above;

        NEED(below);
        walk_name(&walk, entry->d_name, strlen(entry->d_name));
        TRY(survey(surveyor, dirfd(dir), entry->d_name, below, &walk, false));
    }
    return errno ? fail_errno("cannot list %s", path) : 0;
}

static int survey(struct surveyor *surveyor, int folder, const char *name, const char *path,
                  const struct path_walk *walk, bool is_root)
{
    struct review *review = surveyor->review;
    struct bly_match match = walk_result(walk);
    struct statx status;

    if (statx(folder, name, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, STATX_BASIC_STATS, &status) < 0)
        return errno == EACCES || errno == ENOENT ? 0 : fail_errno("cannot look at %s", path);
    if (!is_root && (status.stx_attributes & STATX_ATTR_MOUNT_ROOT))
        return fail(ENOTSUP,
                    "--review cannot cover %s, where a filesystem is mounted inside a grant; grant "
                    "the folders beside it, and that one, in place of the folder that holds them",
                    path);
    struct seen seen = {.path = path,
                        .mode = status.stx_mode,
                        .inode = status.stx_ino,
                        .size = status.stx_size,
                        .changed = nanoseconds(
                            (struct timespec){status.stx_ctime.tv_sec, status.stx_ctime.tv_nsec})};
    TRY(VEC_PUSH(review->arena, &review->snapshot, seen));
    if (seen.changed > surveyor->newest)
        surveyor->newest = seen.changed;
    if (!is_root && !surveyor->foreign && status.stx_uid == surveyor->caller->uid &&
        status.stx_gid != surveyor->caller->gid && bly_decide(&match, BLY_WRITE).allowed)
        surveyor->foreign = path;
    if (!S_ISDIR(seen.mode) || !bly_decide(&match, BLY_READ).allowed)
        return 0;
    return survey_folder(surveyor, folder, name, path, walk);
}

static int compare_seen(const void *left, const void *right)
{
    return path_compare(((const struct seen *)left)->path, ((const struct seen *)right)->path);
}

/* File times move in ticks. A change within the tick of the last one would not show. */
static void outwait(uint64_t newest)
{
    struct timespec now;

    for (int tries = 0; tries < 20; tries++) {
        if (clock_gettime(CLOCK_REALTIME_COARSE, &now) < 0 || nanoseconds(now) > newest)
            return;
        usleep(1000);
    }
}

static int copy_file(int folder, const char *name, int layers, const char *layer)
{
    SCOPED_FD source = content_open(folder, name);
    char digest[DIGEST_LENGTH + 1];

    TRY(source);
    SCOPED_FD copy = openat(layers, layer, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return copy < 0 ? fail_errno("cannot copy it") : content_read(source, copy, digest);
}

/* The top of a layer stands for the grant itself. One that is missing is made as a folder. */
static int make_layer(const struct caller *caller, int layers, size_t index, int folder,
                      const char *name)
{
    struct stat status = {.st_mode = content_new_folder_mode(), .st_uid = caller->uid};
    struct layer_names names = layer_names(index);

    if (folder >= 0 && fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0 && errno != ENOENT)
        return fail_errno("cannot look at it");
    if (status.st_uid != caller->uid)
        return fail(EPERM, "it belongs to another user; run bailey as its owner, or grant a folder "
                           "of your own");
    if (S_ISREG(status.st_mode))
        TRY(copy_file(folder, name, layers, names.upper));
    else if (mkdirat(layers, names.upper, 0700) < 0 || mkdirat(layers, names.work, 0700) < 0)
        return fail_errno("cannot make its layer");
    if (fchownat(layers, names.upper, -1, caller->gid, 0) < 0 ||
        fchmodat(layers, names.upper, content_mode(status.st_mode) & ALLPERMS, 0) < 0)
        return fail_errno("cannot make its layer");
    return 0;
}

static int add_root(struct surveyor *surveyor, const struct plan *plan, int layers,
                    const char *path)
{
    struct review *review = surveyor->review;
    SCOPED_FD folder = change_open_folder(&(struct change){.path = path});
    struct path_walk walk = walk_path(&plan->table, path);
    int result = folder < 0 && folder != -ENOENT ? folder : 0;

    if (result == 0)
        result = make_layer(plan->caller, layers, review->roots.count, folder, path_name(path));
    if (result < 0)
        return fail_within(result, "--review cannot cover %s", path);
    TRY(VEC_PUSH(review->arena, &review->roots, path));
    return folder < 0 ? 0 : survey(surveyor, folder, path_name(path), path, &walk, true);
}

static int add_restriction(struct review *review, size_t earlier, struct restriction added)
{
    for (size_t i = 0; i < earlier; i++) {
        const struct restriction *old = &review->restrictions.at[i];

        if (old->denies == added.denies && text_is(old->path, added.path) &&
            text_is(old->pattern, added.pattern))
            return 0;
    }
    return VEC_PUSH(review->arena, &review->restrictions, added);
}

/* Those of earlier tasks stay, or a laxer policy would let their withheld changes land. */
static int keep_restrictions(struct review *review, const struct plan *plan)
{
    const unsigned denying = EFFECT(BLY_DENY) | EFFECT(BLY_DENY_GRANTED);
    const unsigned floating = EFFECT(BLY_DENY_GRANTED) | EFFECT(BLY_READONLY_GRANTED);
    const size_t earlier = review->restrictions.count;

    VEC_EACH (rule, &plan->resolved.paths)
        if (rule->effects & EFFECTS_RESTRICT)
            TRY(add_restriction(review, earlier,
                                (struct restriction){
                                    .denies = rule->effects & denying,
                                    .label = policy_rule(plan->policy, rule->rule)->origin.label,
                                    .path = rule->effects & floating ? "" : rule->path,
                                    .pattern = rule->pattern ?: "",
                                }));
    return 0;
}

/* Everything but the task file, whose being there says that a new review exists. */
static int prepare(struct review *review, const struct plan *plan, const char *program,
                   const char **layers_path)
{
    struct surveyor surveyor = {.review = review, .caller = plan->caller};
    const strings earlier_roots = review->roots;
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    review->started = nanoseconds(now);
    review->program = program;
    review->roots = (strings){0};
    TRY(keep_restrictions(review, plan));
    if (mkdirat(review->fd, REVIEW_LAYERS, 0700) < 0)
        return fail_errno("cannot write in %s", review->path);
    SCOPED_FD folder = open_exact(review->fd, REVIEW_LAYERS, O_PATH | O_DIRECTORY);
    TRY(folder);
    VEC_EACH (index, &plan->review.mounts)
        TRY(add_root(&surveyor, plan, folder, plan->mounts.at[*index].path));
    if (review->snapshot.count)
        qsort(review->snapshot.at, review->snapshot.count, sizeof(struct seen), compare_seen);
    outwait(surveyor.newest);

    struct layers layers = {.review = review, .fd = folder};
    TRY(review_resume(&layers, &earlier_roots));
    TRY(review_keep_indexes(review));
    TRY(review_git_present(&layers, plan));
    TRY(layers_finish(&layers));
    TRY(review_note_settings(review, plan));
    if (surveyor.foreign)
        say("under --review the command cannot change what is not in your own group, such as %s",
            surveyor.foreign);
    NEED(*layers_path = path_join(review->arena, review->path, REVIEW_LAYERS));
    TRY(store_write(review, REVIEW_SNAPSHOT, format_write_snapshot));
    return review->bases.count ? store_write(review, REVIEW_BASES, format_write_bases) : 0;
}

int review_begin(struct review *review, const struct plan *plan, const char *id,
                 const char *program, const char **layers_path)
{
    TRY(store_create(review, plan->caller, id));
    if (mkdirat(review->fd, REVIEW_FILES, 0700) < 0 ||
        (symlinkat(plan->caller->cwd, review->fd, REVIEW_ORIGIN) < 0 && errno != ENAMETOOLONG))
        return fail_errno("cannot write in %s", review->path);
    TRY(prepare(review, plan, program, layers_path));
    return store_write(review, REVIEW_TASK, format_write_task);
}

/* Until its changes are removed, which comes last, the review is pending as before. */
int review_continue(struct review *review, const struct plan *plan, const char *program,
                    const char **layers_path)
{
    review->snapshot.count = review->bases.count = 0;
    TRY(store_clear_task(review));
    int result = UNLESS_SHORT(prepare(review, plan, program, layers_path));
    if (result < 0)
        return store_clear_task(review) ?: result;
    if (syncfs(review->fd) < 0)
        return fail_errno("cannot write its layers to disk");
    TRY(store_write(review, REVIEW_TASK, format_write_task));
    review->changes.count = 0;
    review->exit_code = -1;
    return store_drop(review, REVIEW_CHANGES);
}
