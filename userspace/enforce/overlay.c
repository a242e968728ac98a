/*
 * The overlays are mounted from inside the sandbox's user namespace, for root too. So whatever
 * they copy or write, they do with the rights of the sandbox's user and no more.
 */
#include "enforce/overlay.h"

#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "enforce/rootfs.h"

/* Folders of the bench, a tmpfs that is the current folder while the overlays are made. */
#define LAYERS "layers"
#define LOWER "lower"
#define MERGED "merged"

int overlay_open_layers(const char *path, int idmap)
{
    struct mount layers = {.path = path, .type = S_IFDIR, .write = true, .load = true};
    int tree = rootfs_open_tree(&layers, idmap);

    return tree < 0 ? fail_within(tree, "--review cannot keep changes in %s", layers.path) : tree;
}

static int put_on(int tree, const char *folder)
{
    if (move_mount(tree, "", AT_FDCWD, folder, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return fail_errno("cannot attach it");
    return 0;
}

/* Where it cannot work in the upper folder, overlayfs mounts read-only and does not fail. */
static int mount_overlay(int lower, const struct layer_names *names)
{
    struct statvfs merged;
    char options[160];

    snprintf(options, sizeof(options),
             "userxattr,index=off,metacopy=off,lowerdir=" LOWER ",upperdir=" LAYERS
             "/%s,workdir=" LAYERS "/%s",
             names->upper, names->work);
    TRY(put_on(lower, LOWER));
    if (mount("review", MERGED, "overlay", MS_NOSUID | MS_NODEV, options) < 0 ||
        statvfs(MERGED, &merged) < 0)
        return fail_errno("the kernel makes no overlay of it and the folder for reviews, which "
                          "must be on a local disk; XDG_STATE_HOME moves that");
    return merged.f_flag & ST_RDONLY ? fail(EROFS, "the folder for reviews cannot be written") : 0;
}

/* A socket or a device that is granted by name holds no content, and stays the host's. */
static bool is_covered(const struct mount *mount, const struct mount *grant)
{
    return mount->kind == MOUNT_HOST && !mount->source && path_within(mount->path, grant->path) &&
           (S_ISDIR(mount->type) || S_ISREG(mount->type) || S_ISLNK(mount->type));
}

/* What the host has made read-only or noexec stays so. */
static int take_trees(const struct plan *plan, const struct mount *grant, const char *top,
                      unsigned long host_flags, int *trees)
{
    VEC_EACH (mount, &plan->mounts) {
        int *tree = &trees[mount - plan->mounts.at];
        struct mount copy = *mount;

        if (!is_covered(mount, grant))
            continue;
        copy.write &= !(host_flags & ST_RDONLY);
        copy.load &= !(host_flags & ST_NOEXEC);
        NEED(copy.source =
                 arena_printf(plan->arena, "%s%s", top, mount->path + strlen(grant->path)));
        fd_close(tree);
        TRY(*tree = rootfs_open_tree(&copy, -1));
    }
    return 0;
}

static int cover_grant(const struct plan *plan, size_t layer, int *trees)
{
    size_t index = plan->review.mounts.at[layer];
    const struct mount *grant = &plan->mounts.at[index];
    struct layer_names names = layer_names(layer);
    SCOPED_FD lower = fd_take(&trees[index]);
    struct statvfs host;

    if (lower < 0) {
        struct mount whole = *grant;

        whole.load = true;
        TRY(lower = rootfs_open_tree(&whole, -1));
    }
    if (fstatvfs(lower, &host) < 0)
        return fail_errno("cannot look at its filesystem");
    if (S_ISREG(grant->type)) {
        const char *copy = path_join(plan->arena, LAYERS, names.upper);

        NEED(copy);
        return take_trees(plan, grant, copy, host.f_flag, trees);
    }
    TRY(mount_overlay(lower, &names));
    TRY(take_trees(plan, grant, MERGED, host.f_flag, trees));
    if (umount2(MERGED, MNT_DETACH) < 0 || umount2(LOWER, MNT_DETACH) < 0)
        return fail_errno("cannot detach it");
    return 0;
}

int overlay_cover(const struct plan *plan, const char *path, int layers, int *trees)
{
    SCOPED_FD opened = layers < 0 ? overlay_open_layers(path, -1) : -1;

    TRY(layers = layers < 0 ? opened : layers);
    SCOPED_FD bench = rootfs_open_bench();
    TRY(bench);
    mode_t mask = umask(0);
    bool ready = fchdir(bench) == 0 && mkdir(LAYERS, 0700) == 0 && mkdir(LOWER, 0700) == 0 &&
                 mkdir(MERGED, 0700) == 0;
    umask(mask);
    if (!ready)
        return fail_errno("cannot prepare the overlays");
    TRY(put_on(layers, LAYERS));
    for (size_t layer = 0; layer < plan->review.mounts.count; layer++) {
        int result = cover_grant(plan, layer, trees);

        if (result < 0)
            return fail_within(result, "--review cannot cover %s",
                               plan->mounts.at[plan->review.mounts.at[layer]].path);
    }
    if (umount2(".", MNT_DETACH) < 0 || chdir("/") < 0)
        return fail_errno("cannot put the overlays' bench away");
    return 0;
}
