/*
 * The sweep of the settings that the host runs. Each is noted before the task, and one that differs
 * afterwards is named. Where the policy protects them, a new one is set aside, and a changed one is
 * put back unless the change must have been the user's: the task could not write it.
 */
#include <inttypes.h>
#include <unistd.h>

#include "base/base64.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "git/guard/store.h"
#include "git/guard/sweeper.h"
#include "git/hash.h"

/* Past these, a file is known by its times and not by its content, and no copy is kept. */
#define FILE_BYTES_MAX (1 << 20)
#define SETTING_BYTES_MAX (16 << 20)
#define SETTING_FILES_MAX 2000
#define COPIES_BYTES_MAX (32 << 20)

#define MAY_RUN "a program on the host may run what it says"

/* The first letter of a setting's record, which its digest follows. */
enum standing {
    FIXED = 'f',    /* the task cannot change it */
    OPEN = 'o',     /* it can */
    DOUBTFUL = 'd', /* another task that is running may have made it */
};

/* The entries of JOB_COPIES for one file. */
enum copy_field {
    COPY_PATH,
    COPY_STATUS, /* the mode in octal, and the inode */
    COPY_DIGEST,
    COPY_CONTENT, /* in base64; "-" if it is too large */
    COPY_FIELDS,
};

struct settings_sweep {
    struct sweeper *sweeper;
    struct name_index known; /* the paths in JOB_SETTINGS */
    size_t copied;
    bool protects;
};

struct setting_summary {
    const char *top;
    size_t parts, bytes;
    uint64_t changed;
    char digest[GIT_HEX_SIZE];
};

/* A file's content or a symlink's target. The data is null if that cannot be had. */
static int read_part(struct arena *arena, const char *path, const struct stat *status,
                     struct blob *out)
{
    char target[PATH_MAX];

    *out = (struct blob){0};
    if (S_ISREG(status->st_mode) && status->st_size <= FILE_BYTES_MAX)
        return git_file_read(arena, AT_FDCWD, path, out, NULL) < 0 ? (out->data = NULL, 0) : 0;
    SCOPED_FD link =
        S_ISLNK(status->st_mode) ? open_exact(AT_FDCWD, path, O_PATH | O_NOFOLLOW) : -1;
    ssize_t length = link < 0 ? -1 : readlinkat(link, "", target, sizeof(target));
    if (length >= 0)
        NEED(out->data = arena_strndup(arena, target, out->size = length));
    return 0;
}

static struct git_hash hash_part(const char *name, const struct stat *status, struct blob content)
{
    const uint64_t head[] = {status->st_mode & (S_IFMT | S_IXUSR), !content.data};
    const uint64_t stamp[] = {status->st_ino, status->st_size, nanoseconds(status->st_ctim)};
    struct git_hash hash;

    git_hash_begin(&hash, GIT_HASH_MAX);
    git_hash_add(&hash, name, strlen(name) + 1);
    git_hash_add(&hash, head, sizeof(head));
    git_hash_add(&hash, content.data ?: (const char *)stamp,
                 content.data ? content.size : sizeof(stamp));
    return hash;
}

struct part_digests {
    struct arena *arena;
    struct setting_summary *summary;
    strings digests;
};

static int add_part(void *context, const char *path, const struct stat *status)
{
    struct part_digests *all = context;
    struct setting_summary *summary = all->summary;
    char *digest = arena_alloc(all->arena, 1, GIT_HEX_SIZE);
    SCOPED_ARENA scratch = {0};
    struct blob content = {0};

    NEED(digest);
    if (summary->parts++ < SETTING_FILES_MAX && summary->bytes < SETTING_BYTES_MAX)
        TRY(read_part(&scratch, path, status, &content));
    summary->bytes += content.size;
    if (nanoseconds(status->st_ctim) > summary->changed)
        summary->changed = nanoseconds(status->st_ctim);
    struct git_hash hash = hash_part(path + strlen(summary->top), status, content);
    return VEC_PUSH(all->arena, &all->digests, git_hash_end_hex(&hash, digest));
}

static int summarise(const char *path, struct setting_summary *out)
{
    SCOPED_ARENA scratch = {0};
    struct part_digests all = {&scratch, out, {0}};
    struct git_hash hash;

    *out = (struct setting_summary){.top = path};
    TRY(host_setting_walk(path, add_part, &all));
    strings_sort(&all.digests);
    git_hash_begin(&hash, GIT_HASH_MAX);
    VEC_EACH (digest, &all.digests)
        git_hash_add(&hash, *digest, GIT_HEX_SIZE);
    git_hash_end_hex(&hash, out->digest);
    return 0;
}

/* bailey itself copies to the folder of --out, where no mount is in its way. */
static bool could_change(const struct sweeper *sweeper, const char *path)
{
    const strings *lists = sweeper->job->lists;

    return sweeper_reaches(sweeper, path) || path_within_any(path, &lists[JOB_OUTPUT]) ||
           host_setting_is_granted(&lists[JOB_GRANTS], path);
}

static bool is_protected(const struct settings_sweep *sweep, const char *path)
{
    const strings *lists = sweep->sweeper->job->lists;

    return sweep->protects && !host_setting_is_granted(&lists[JOB_GRANTS], path) &&
           !host_setting_is_granted(&lists[JOB_OUTPUT], path);
}

/*
 * Returns 1 unless another work tree of the same repository had the same setting in the same place
 * before the task. Before the task, it notes that this one has.
 */
static int doubts_copy(struct sweeper *sweeper, const char *path, const char *digest)
{
    const char *top = path_parent(sweeper->arena, path);
    struct git_repository repository;
    struct location gitdir = {0};

    NEED(top);
    TRY(git_find_work_tree(sweeper->arena, top, &top));
    if (top)
        TRY(git_find_gitdir(sweeper->arena, top, &gitdir));
    if (!top || !gitdir.path)
        return 1;
    TRY(git_describe(sweeper->arena, gitdir.path, &repository));
    return sweeper_doubts(sweeper,
                          arena_printf(sweeper->arena, "setting %s %s/%s", digest,
                                       repository.common, path + strlen(top)),
                          NULL);
}

struct copier {
    struct settings_sweep *sweep;
    strings setting; /* as the one root, for what is passed over within it */
    bool all;
};

/* A read-only file can still be written by another name that it has. */
static int keep_copy(void *context, const char *path, const struct stat *status)
{
    const struct copier *copier = context;
    struct settings_sweep *sweep = copier->sweep;
    struct git_job *job = sweep->sweeper->job;
    char digest[GIT_HEX_SIZE];
    SCOPED_ARENA scratch = {0};
    struct blob content;

    if (!copier->all && (!S_ISREG(status->st_mode) || status->st_nlink == 1 ||
                         !host_settings_reach(sweep->sweeper->settings, &copier->setting, path)))
        return 0;
    TRY(read_part(&scratch, path, status, &content));
    struct git_hash hash = hash_part("", status, content);
    bool fits = content.data && (sweep->copied += content.size) <= COPIES_BYTES_MAX;
    const char *text = fits ? base64_encode(&scratch, content) : "-";
    NEED(text);
    TRY(git_job_add(job, JOB_COPIES, "%s", path));
    TRY(git_job_add(job, JOB_COPIES, "%o %ju", status->st_mode, (uintmax_t)status->st_ino));
    TRY(git_job_add(job, JOB_COPIES, "%s", git_hash_end_hex(&hash, digest)));
    return git_job_add(job, JOB_COPIES, "%s", text);
}

static int note_setting(void *context, const char *path, const struct stat *status)
{
    struct settings_sweep *sweep = context;
    struct sweeper *sweeper = sweep->sweeper;
    uint64_t since = git_job_number(sweeper->job, JOB_SINCE);
    enum standing standing = could_change(sweeper, path) ? OPEN : FIXED;
    struct setting_summary summary;

    if (!status->st_mode)
        return 0;
    TRY(summarise(path, &summary));
    bool doubtful = since && (summary.changed >= since || nanoseconds(status->st_ctim) >= since);
    TRY(git_job_add(sweeper->job, JOB_SETTINGS, "%s", path));
    TRY(git_job_add(sweeper->job, JOB_SETTINGS, "%c%s", doubtful ? DOUBTFUL : standing,
                    summary.digest));
    if (!is_protected(sweep, path))
        return !host_setting_is_granted(&sweeper->job->lists[JOB_GRANTS], path);
    if (!doubtful)
        TRY(doubts_copy(sweeper, path, summary.digest));
    return host_setting_walk(path, keep_copy,
                             &(struct copier){sweep, {&path, 1, 1}, standing == OPEN})
               ?: 1;
}

static int write_copy(struct sweeper *sweeper, const char *setting, const char *const *copy)
{
    const char *above = path_parent(sweeper->arena, setting), *path = copy[COPY_PATH];
    const char *name = path_name(path), *folder_path = path_parent(sweeper->arena, path);
    mode_t mode = strtoul(copy[COPY_STATUS], NULL, 8);
    struct git_file file = {.name = path, .mode = mode};

    NEED(above && folder_path);
    if (text_is(copy[COPY_CONTENT], "-"))
        return fail(EFBIG, "no copy of it was kept, since it is too large or no file");
    TRY(base64_decode(sweeper->arena, copy[COPY_CONTENT], &file.content));
    SCOPED_FD top = open_exact(AT_FDCWD, above, O_PATH | O_DIRECTORY);
    TRY(top);
    SCOPED_FD folder = git_folder_make(top, folder_path + strlen(above));
    TRY(folder);
    if (S_ISLNK(mode))
        return symlinkat(file.content.data, folder, name) < 0 ? fail_errno("cannot make it") : 0;
    TRY(git_file_create(folder, name, &file));
    return fchmodat(folder, name, mode & ACCESSPERMS, 0) < 0 ? fail_errno("cannot set its mode")
                                                             : 0;
}

/*
 * `path` is the setting or a file in it. What is there goes beside the setting, since a folder of
 * them may run a file of any name. The mark keeps the sweep's next round from doing it again.
 */
static int put_back(struct sweeper *sweeper, const char *setting, const char *path)
{
    const strings *copies = &sweeper->job->lists[JOB_COPIES];
    const char *mark = arena_printf(sweeper->arena, "put back %s", path);
    const char *above = path_parent(sweeper->arena, setting), *near;
    struct stat status;
    size_t written = 0;
    int doubted;

    NEED(above && (near = path_join(sweeper->arena, above, path_name(path))));
    if ((doubted = sweeper_doubts(sweeper, mark, NULL)) <= 0)
        return doubted;
    TRY(git_job_add(sweeper->job, JOB_TRUSTED, "%s", mark));
    TRY(sweeper_set_aside(sweeper, path, near, "it changed during the task and " MAY_RUN));
    if (host_setting_look(path, &status) || !host_setting_look(above, &status))
        return 0;
    for (size_t i = 0; i + COPY_FIELDS <= copies->count; i += COPY_FIELDS) {
        if (!path_within(copies->at[i], path))
            continue;
        int result = write_copy(sweeper, setting, &copies->at[i]);
        if (result < 0 && is_shortage(-result))
            return result;
        if (result < 0)
            TRY(git_note(sweeper->notes, "%s cannot be put back: %s", copies->at[i],
                         error_message()));
        written += result == 0;
    }
    return written ? git_note(sweeper->notes, "%s is put back as it was", path) : 0;
}

/* A file that has another inode now was replaced, which the task could not do. */
static int check_linked_files(struct sweeper *sweeper, const char *setting)
{
    const strings *copies = &sweeper->job->lists[JOB_COPIES];

    for (size_t i = 0; i + COPY_FIELDS <= copies->count; i += COPY_FIELDS) {
        const char *const *copy = &copies->at[i], *path = copy[COPY_PATH];
        char digest[GIT_HEX_SIZE];
        SCOPED_ARENA scratch = {0};
        struct blob content;
        struct stat status;

        if (!path_within(path, setting) || !host_setting_look(path, &status) ||
            status.st_ino != strtoull(strchrnul(copy[COPY_STATUS], ' '), NULL, 10))
            continue;
        TRY(read_part(&scratch, path, &status, &content));
        struct git_hash hash = hash_part("", &status, content);
        if (!text_is(git_hash_end_hex(&hash, digest), copy[COPY_DIGEST]))
            TRY(put_back(sweeper, setting, path));
    }
    return 0;
}

static int name_setting(struct sweeper *sweeper, const char *path, const char *what)
{
    return git_note(sweeper->notes, "%s was %s during the task, and " MAY_RUN, path, what);
}

static int check_setting(void *context, const char *path, const struct stat *status)
{
    struct settings_sweep *sweep = context;
    struct sweeper *sweeper = sweep->sweeper;
    int place = name_index_find(&sweep->known, blob_of(path)), doubted;
    const char *record = place < 0 ? "" : sweeper->job->lists[JOB_SETTINGS].at[2 * place + 1];
    bool protects = is_protected(sweep, path);
    bool further = !host_setting_is_granted(&sweeper->job->lists[JOB_GRANTS], path);
    struct setting_summary summary;

    if (!could_change(sweeper, path))
        return check_linked_files(sweeper, path) ?: 1;
    TRY(summarise(path, &summary));
    bool is_new = !*record || (*record == DOUBTFUL && protects);
    if (is_new ? !summary.parts : text_is(summary.digest, record + 1))
        return further;
    if (!protects)
        return name_setting(sweeper, path,
                            is_new            ? "made"
                            : status->st_mode ? "changed"
                                              : "removed");
    if (*record == OPEN)
        return put_back(sweeper, path, path);
    if (*record == FIXED && !status->st_mode)
        return 0;
    if (*record == FIXED)
        return git_note(sweeper->notes,
                        "%s was replaced on the host during the task, which could change it from "
                        "then on. It stays, so look at it: " MAY_RUN,
                        path);
    if ((doubted = doubts_copy(sweeper, path, summary.digest)) <= 0)
        return doubted ?: 1;
    return sweeper_set_aside(sweeper, path, path, "it appeared during the task and " MAY_RUN);
}

static int visit_settings(struct setting_finder *finder, struct settings_sweep *sweep,
                          strings *starts)
{
    const strings *lists = sweep->sweeper->job->lists, *known = &lists[JOB_SETTINGS];
    struct stat status;

    VEC_EACH (start, &lists[JOB_STARTS])
        TRY(VEC_PUSH(finder->arena, starts, *start));
    strings_sort(starts);
    VEC_EACH (start, starts) {
        if (!sweep->sweeper->notes)
            TRY(git_job_add(sweep->sweeper->job, JOB_STARTS, "%s", *start));
        if (start == starts->at || !text_is(start[-1], *start))
            TRY(host_settings_visit_at(finder, *start));
    }
    VEC_EACH (grant, &lists[JOB_GRANTS])
        if (host_settings_have_grant(finder->list, *grant))
            TRY(host_setting_visit(finder, *grant));
    for (size_t i = 0; sweep->sweeper->notes && i + 1 < known->count; i += 2)
        if (!host_setting_look(known->at[i], &status))
            TRY(check_setting(sweep, known->at[i], &status));
    return 0;
}

int sweep_host_settings(struct sweeper *sweeper, strings *starts)
{
    const strings *lists = sweeper->job->lists, *known = &lists[JOB_SETTINGS];
    struct settings_sweep sweep = {sweeper, .protects = lists[JOB_PROTECTS].count};
    strings roots = {0};
    struct setting_finder finder = {sweeper->arena, sweeper->settings, &roots,
                                    sweeper->notes ? check_setting : note_setting,
                                    .context = &sweep};

    VEC_EACH (root, &lists[JOB_ROOTS])
        TRY(VEC_PUSH(sweeper->arena, &roots, *root));
    VEC_EACH (grant, &lists[JOB_GRANTS])
        TRY(VEC_PUSH(sweeper->arena, &roots, *grant));
    for (size_t i = 0; i + 1 < known->count; i += 2)
        TRY(name_index_add(sweeper->arena, &sweep.known, blob_of(known->at[i])));
    if (sweeper->notes)
        sweeper->notes->of_settings = true;
    int result = visit_settings(&finder, &sweep, starts);
    if (sweeper->notes)
        sweeper->notes->of_settings = false;
    return result;
}
