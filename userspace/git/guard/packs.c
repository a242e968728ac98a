#include "git/guard/packs.h"

#include <limits.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "enforce/leftovers.h"
#include "git/guard/store.h"
#include "git/hash.h"
#include "ipc/helper.h"

#define QUARANTINE "quarantine"
#define INDEX_SECONDS 600

/* One that the task could have written is passed over. */
static int find_git(const struct git_objects *objects, const char **out)
{
    char *folders =
        arena_printf(objects->arena, "/usr/bin:/usr/local/bin:%s", getenv("PATH") ?: "");
    const strings *roots = &objects->job->lists[JOB_ROOTS];
    struct location found;

    NEED(folders);
    *out = NULL;
    for (const char *folder; !*out && (folder = strsep(&folders, ":"));) {
        TRY(git_follow(objects->arena, folder, blob_of(*folder == '/' ? "git" : ""), "", &found));
        bool usable = S_ISREG(found.type) && looked_at(found.path, access(found.path, X_OK)) == 0 &&
                      !path_within_any(found.path, roots);
        VEC_EACH (link, &found.links)
            usable &= !path_within_any(link->path, roots);
        *out = usable ? found.path : NULL;
    }
    return 0;
}

/* It reads hostile bytes, so it gets no repository, no settings and, under root, no rights. */
static void become_git(const char *git, int quarantine, size_t hash_size)
{
    const char *words[] = {"git", "index-pack", "pack.pack",
                           hash_size == GIT_HASH_MAX ? "--object-format=sha256" : NULL, NULL};
    const char *variables[] = {"GIT_DIR=/dev/null", "GIT_CONFIG_NOSYSTEM=1", NULL};
    int null = open("/dev/null", O_RDWR | O_CLOEXEC), program = open(git, O_PATH);
    struct caller self = {0};

    umask(022);
    signal(SIGALRM, SIG_DFL);
    alarm(INDEX_SECONDS);
    self.privileged = geteuid() == 0 && setegid(HELPER_USER) == 0;
    if (fchdir(quarantine) == 0 && dup2(null, 0) == 0 && dup2(null, 1) == 1 && dup2(null, 2) == 2 &&
        helper_drop_privilege(HELPER_CONFINED, &self) == 0)
        fexecve(program, (char **)words, (char **)variables);
    _exit(1);
}

/* Returns 1 if git found it sound. */
static int index_pack(const char *git, int quarantine, size_t hash_size)
{
    int status;
    pid_t pid = fork();

    if (pid == 0)
        become_git(git, quarantine, hash_size);
    if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return fail_errno("cannot run git");
    return status == 0;
}

struct pack_mover {
    int from, quarantine, to;
    const char *stem; /* the pack's name without its ending */
};

static int copy_part(int from, const char *name, int to, const char *new_name)
{
    SCOPED_FD source = git_object_open(from, name);

    TRY(source);
    SCOPED_FD copy = git_draft_open(to, new_name, 0444);
    TRY(copy);
    return git_copy_data(source, copy);
}

/* Git takes a pack to be there once its index is, so that comes last. */
static int place(const struct git_objects *objects, const struct pack_mover *mover, bool indexed)
{
    char pack[NAME_MAX + 16], index[NAME_MAX + 16], promisor[NAME_MAX + 16];

    snprintf(pack, sizeof(pack), "%s.pack", mover->stem);
    snprintf(index, sizeof(index), "%s.idx", mover->stem);
    snprintf(promisor, sizeof(promisor), "%s.promisor", mover->stem);
    TRY(copy_part(indexed ? mover->quarantine : mover->from, indexed ? "pack.idx" : index,
                  objects->drafts, DRAFT));
    if (entry_exists(mover->from, promisor))
        TRY(copy_part(mover->from, promisor, mover->to, promisor));
    if (renameat(mover->quarantine, "pack.pack", mover->to, pack) < 0 ||
        renameat(objects->drafts, DRAFT, mover->to, index) < 0)
        return fail_errno("cannot write %s", pack);
    return 0;
}

static int check_and_place(struct git_objects *objects, const struct pack_mover *mover)
{
    const char *git, *pack = arena_printf(objects->arena, "%s.pack", mover->stem), *aside;
    int sound;

    NEED(pack);
    TRY(copy_part(mover->from, pack, mover->quarantine, "pack.pack"));
    TRY(find_git(objects, &git));
    if (!git) {
        TRY(place(objects, mover, false));
        return git_note(objects->notes,
                        "%s got packs of objects that were not checked, since there is no git here",
                        objects->gitdir);
    }
    if (fchmodat(mover->quarantine, "pack.pack", geteuid() ? 0400 : 0444, 0) < 0)
        return fail_errno("cannot give git a pack");
    TRY(sound = index_pack(git, mover->quarantine, objects->hash_size));
    mode_t mask = umask(0);
    umask(mask);
    if (fchmodat(mover->quarantine, "pack.pack", 0444 & ~mask, 0) < 0)
        return fail_errno("cannot take a pack from git");
    if (sound)
        return place(objects, mover, true);
    NEED(aside = arena_printf(objects->arena, "%s" LEFTOVER_MARK "%s", pack,
                              git_job_value(objects->job, JOB_ID)));
    if (renameat(mover->quarantine, "pack.pack", mover->to, aside) < 0)
        return fail_errno("cannot write %s", aside);
    return git_note(objects->notes,
                    "%s index-pack refuses a pack of the task's; it is now %s/objects/pack/%s", git,
                    objects->gitdir, aside);
}

static int land_pack(struct git_objects *objects, struct pack_mover mover)
{
    TRY(leftover_remove_tree(objects->drafts, QUARANTINE));
    SCOPED_FD quarantine = git_folder_make(objects->drafts, QUARANTINE);
    struct stat status;

    TRY(mover.quarantine = quarantine);
    /* Only its own user can reach the folder above. */
    if (fstat(quarantine, &status) < 0 ||
        (geteuid() == 0 && fchmodat(objects->drafts, QUARANTINE, status.st_mode | 01777, 0) < 0))
        return fail_errno("cannot make a folder for a pack");
    int result = check_and_place(objects, &mover);
    /* The task's git may have repacked meanwhile. */
    if (result == -ENOENT)
        return fail(EAGAIN, "git keeps changing its packs");
    if (result == -EINVAL)
        return git_note(objects->notes, "left out of %s: a pack, since %s", objects->gitdir,
                        error_message());
    return result;
}

int git_packs_land(struct git_objects *objects, int host, int view, const char *path,
                   struct name_index *done)
{
    struct arena *lasting = objects->job->arena;
    SCOPED_DIR *dir = dir_open(view, "pack");
    SCOPED_FD to = -1;
    int count = 0;

    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        const char *hex = text_after(entry->d_name, "pack-") ?: text_after(entry->d_name, "loose-");

        if (!hex || strspn(hex, GIT_HEX) != 2 * objects->hash_size ||
            !text_is(hex + 2 * objects->hash_size, ".idx"))
            continue;
        const char *stem = arena_strndup(objects->arena, entry->d_name, strlen(entry->d_name) - 4);
        const char *key = path_join(objects->arena, path, entry->d_name);
        NEED(stem && key);
        const char *pack = arena_printf(objects->arena, "%s.pack", stem);
        NEED(pack);
        if (name_index_find(done, blob_of(key)) >= 0 || !entry_exists(dirfd(dir), pack))
            continue;
        if (to < 0)
            TRY(to = git_folder_make(host, "pack"));
        if (!entry_exists(to, entry->d_name))
            TRY(land_pack(objects, (struct pack_mover){dirfd(dir), -1, to, stem}));
        NEED(key = arena_strdup(lasting, key));
        TRY(name_index_add(lasting, done, blob_of(key)));
        count++;
    }
    return count;
}
