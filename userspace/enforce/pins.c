#include "enforce/pins.h"

#include <limits.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/shortage.h"
#include "base/text.h"
#include "enforce/bind.h"
#include "enforce/lsm_proof.h"

#define HOST_BPFFS "/sys/fs/bpf"
#define OWN_BPFFS "/run/bailey/bpf"
#define LOADING "loading"

static bool is_bpffs(const char *path)
{
    struct statfs status;

    return looked_at(path, statfs(path, &status)) == 0 && status.f_type == BPF_FS_MAGIC;
}

/* Our own bpffs is preferred, so that mounting the host's later does not hide the pins. */
static const char *sets_folder(void)
{
    return !is_bpffs(OWN_BPFFS) && is_bpffs(HOST_BPFFS) ? HOST_BPFFS "/bailey"
                                                        : OWN_BPFFS "/bailey";
}

static int lock(const struct state *state, int kind)
{
    if (TEMP_FAILURE_RETRY(flock(state->fd, kind)) < 0)
        return fail_errno("cannot lock %s", state->path);
    return 0;
}

int pins_lock(const struct state *state)
{
    return lock(state, LOCK_SH);
}

void pins_unlock(const struct state *state)
{
    flock(state->fd, LOCK_UN);
}

static int remove_set(const char *folder)
{
    SCOPED_DIR *dir = dir_open(AT_FDCWD, folder);

    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        unlinkat(dirfd(dir), entry->d_name, 0);
    return rmdir(folder) < 0 && errno != ENOENT ? fail_errno("cannot remove %s", folder) : 0;
}

/* Releases a set's stale bindings, or with no `hierarchy`, `cgroup`'s. Returns how many remain. */
static int release_in(const char *folder, const struct hierarchy *hierarchy, uint64_t cgroup)
{
    struct programs programs;
    int result = programs_open_bindings(folder, &programs);

    if (result < 0)
        return result == -ENOENT ? 0 : result;
    result = hierarchy ? bindings_collect(&programs, hierarchy->mount)
                       : bindings_drop(&programs, cgroup);
    programs_close(&programs);
    return result;
}

static const char *set_path(char path[PATH_MAX], const char *name)
{
    snprintf(path, PATH_MAX, "%s/%s", sets_folder(), name);
    return path;
}

struct census {
    int sets, bound;
};

enum pruning {
    PRUNE_NONE,
    PRUNE_OTHERS,
    PRUNE_ALL,
};

/* Goes through every set. Only one that no sandbox uses is pruned. */
static int visit_sets(const struct hierarchy *hierarchy, enum pruning prune, struct census *census)
{
    SCOPED_DIR *dir = dir_open(AT_FDCWD, sets_folder());
    char folder[PATH_MAX];

    *census = (struct census){0};
    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        int bound = release_in(set_path(folder, entry->d_name), hierarchy, 0);

        TRY(bound);
        census->sets++;
        census->bound += bound;
        if (bound == 0 &&
            prune >= (text_is(entry->d_name, programs_version()) ? PRUNE_ALL : PRUNE_OTHERS))
            TRY(remove_set(folder));
    }
    return 0;
}

bool pins_have_home(void)
{
    return is_bpffs(OWN_BPFFS) || is_bpffs(HOST_BPFFS);
}

static int make_sets_folder(void)
{
    if (!pins_have_home() &&
        ((mkdir(OWN_BPFFS, 0700) < 0 && errno != EEXIST) ||
         mount("bpf", OWN_BPFFS, "bpf", MS_NOSUID | MS_NODEV | MS_NOEXEC, "mode=700") < 0))
        return fail_errno("cannot mount a bpffs at " OWN_BPFFS);
    if (mkdir(sets_folder(), 0700) < 0 && errno != EEXIST)
        return fail_errno("cannot make %s", sets_folder());
    return 0;
}

static int build_set(const char *folder, const struct hierarchy *hierarchy)
{
    TRY(remove_set(folder));
    if (mkdir(folder, 0700) < 0)
        return fail_errno("cannot make %s", folder);
    TRY(programs_load_net(folder));
    int result = UNLESS_SHORT(programs_load_lsm(folder) ?: lsm_prove(folder, hierarchy));
    /* A temporary shortage must not be recorded, until the next boot, as a lack of BPF-LSM. */
    if (is_shortage(-result) || result == -EAGAIN || result == -EINTR)
        return result;
    return result < 0 ? programs_drop_lsm(folder, error_message()) : 0;
}

static int load_set(const struct hierarchy *hierarchy)
{
    char loading[PATH_MAX], folder[PATH_MAX];
    struct census census;

    TRY(UNLESS_SHORT(make_sets_folder()));
    set_path(loading, LOADING);
    set_path(folder, programs_version());
    /* Another first run may have won the lock. */
    if (access(folder, F_OK) == 0)
        return 0;
    TRY(visit_sets(hierarchy, PRUNE_ALL, &census));
    int result = build_set(loading, hierarchy);
    if (result == 0 && rename(loading, folder) < 0)
        result = fail_errno("cannot publish %s", folder);
    if (result < 0)
        remove_set(loading);
    return result;
}

static int open_set(struct programs *out)
{
    return programs_open(set_path((char[PATH_MAX]){0}, programs_version()), out);
}

int pins_open(const struct state *state, const struct hierarchy *hierarchy, struct programs *out)
{
    TRY(lock(state, LOCK_SH));
    int result = UNLESS_SHORT(open_set(out));
    /* Changing the lock lets go of it for a moment, in which the set could be removed again. */
    for (int try = 0; result == -ENOENT && try < 3; try++) {
        TRY(lock(state, LOCK_EX));
        result = load_set(hierarchy);
        TRY(lock(state, LOCK_SH));
        if (result < 0)
            break;
        result = open_set(out);
    }
    /* The caller may go on without programs, and the next would wait for it to end. */
    if (result < 0)
        pins_unlock(state);
    return result;
}

static int collect(const struct state *state, const struct hierarchy *hierarchy, enum pruning prune)
{
    struct census census;

    TRY(lock(state, LOCK_EX));
    int result = visit_sets(hierarchy, prune, &census);
    pins_unlock(state);
    return result;
}

int pins_collect(const struct state *state, const struct hierarchy *hierarchy)
{
    return collect(state, hierarchy, PRUNE_NONE);
}

int pins_prune(const struct state *state, const struct hierarchy *hierarchy)
{
    return collect(state, hierarchy, PRUNE_OTHERS);
}

int pins_release(const struct state *state, uint64_t cgroup, bool all)
{
    SCOPED_DIR *dir = dir_open(AT_FDCWD, sets_folder());
    int result = lock(state, LOCK_SH);

    for (const struct dirent *entry; result >= 0 && dir && (entry = dir_next(dir));)
        if (all || !text_is(entry->d_name, programs_version()))
            result = release_in(set_path((char[PATH_MAX]){0}, entry->d_name), NULL, cgroup);
    pins_unlock(state);
    return result < 0 ? result : 0;
}

int pins_remove(const struct state *state, const struct hierarchy *hierarchy)
{
    struct census census;

    TRY(lock(state, LOCK_EX));
    TRY(visit_sets(hierarchy, PRUNE_NONE, &census));
    if (census.bound > 0)
        return fail(EBUSY, "%d sandbox%s still bound, so nothing was removed", census.bound,
                    census.bound == 1 ? " is" : "es are");
    TRY(visit_sets(hierarchy, PRUNE_ALL, &census));
    TRY(remove_set(sets_folder()));
    if (is_bpffs(OWN_BPFFS) && (umount2(OWN_BPFFS, MNT_DETACH) < 0 || rmdir(OWN_BPFFS) < 0))
        return fail_errno("cannot unmount " OWN_BPFFS);
    return census.sets;
}
