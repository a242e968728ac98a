#include "image/stack.h"

#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "enforce/rootfs.h"

/* Folders of the bench, a tmpfs that is the current folder meanwhile. */
#define TOP "top"
#define MERGED "merged"
#define OPTIONS_SIZE 4096 /* the kernel's limit */

static struct mount mount_of(const char *path, bool writable)
{
    return (struct mount){.path = path, .type = S_IFDIR, .write = writable, .load = true};
}

int stack_folder_open(const struct caller *caller, const char *path, bool writable, int idmap,
                      struct stack_folder *out)
{
    struct mount folder = mount_of(path, writable);

    NEED(path);
    *out = (struct stack_folder){path, -1};
    if (caller_is_root(caller))
        TRY(out->tree = rootfs_open_tree(&folder, idmap));
    return 0;
}

void stack_close(struct stack *stack)
{
    fd_close(&stack->image.folder.tree);
    fd_close(&stack->snapshot.folder.tree);
    fd_close(&stack->top.tree);
}

static int attach(const struct stack_folder *folder, bool writable, const char *name)
{
    struct mount own = mount_of(folder->path, writable);
    SCOPED_FD opened = folder->tree < 0 ? rootfs_open_tree(&own, -1) : -1;
    int tree = folder->tree < 0 ? opened : folder->tree;

    TRY(tree);
    if (mkdir(name, 0700) < 0 || move_mount(tree, "", AT_FDCWD, name, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return fail_errno("cannot attach %s", folder->path);
    return 0;
}

/* Adds a part's layers to the option, topmost first. Short symlinks let hundreds fit. */
static int add_lower(const struct stack_part *part, const char *name, char **end)
{
    if (!part->folder.path)
        return 0;
    TRY(attach(&part->folder, false, name));
    if (!part->layers)
        *end += sprintf(*end, "%s:", name);
    for (size_t i = part->layers ? part->layers->count : 0; i-- > 0;) {
        char target[2 * LAYER_ID_SIZE], *link = *end;

        snprintf(target, sizeof(target), "%s/%s/" LAYER_TREE, name, part->layers->at[i].id);
        *end += sprintf(link, "%c%zu", *name, i);
        if (symlink(target, link) < 0)
            return fail_errno("cannot list the layers");
        *end = stpcpy(*end, ":");
    }
    return 0;
}

static int add_top(const struct stack *stack)
{
    struct mount scratch = {.path = "/", .size = stack->size, .write = true, .load = true};
    SCOPED_FD memory = stack->top.path ? -1 : rootfs_new_scratch(&scratch);

    TRY(stack->top.path ? attach(&stack->top, true, TOP)
        : memory < 0    ? memory
                        : attach(&(struct stack_folder){"a tmpfs", memory}, true, TOP));
    if ((mkdir(TOP "/" LAYER_TREE, 0755) < 0 && errno != EEXIST) ||
        (mkdir(TOP "/" LAYER_WORK, 0755) < 0 && errno != EEXIST))
        return fail_errno("cannot make the writable layer");
    return 0;
}

/* With `volatile` nothing is flushed, since a layer that is being written does not outlast a crash.
 */
int stack_mount(const struct stack *stack, int *merged, int *upper)
{
    char options[OPTIONS_SIZE], *end;
    struct statvfs status;

    end = stpcpy(options, "userxattr,volatile,index=off,metacopy=off,xino=off,upperdir=" TOP
                          "/" LAYER_TREE ",workdir=" TOP "/" LAYER_WORK ",lowerdir=");
    if ((stack->image.layers ? stack->image.layers->count : 0) +
            (stack->snapshot.layers ? stack->snapshot.layers->count : 0) >
        STACK_LAYERS_MAX)
        return fail(E2BIG, "it has more than %d layers", STACK_LAYERS_MAX);
    if (unshare(CLONE_NEWNS) < 0)
        return fail_errno("cannot make a mount namespace");
    SCOPED_FD bench = rootfs_open_bench();
    TRY(bench);
    if (fchdir(bench) < 0 || mkdir(MERGED, 0700) < 0)
        return fail_errno("cannot prepare the overlay");
    TRY(add_lower(&stack->snapshot, "snapshot", &end));
    TRY(add_lower(&stack->image, "image", &end));
    TRY(add_top(stack));
    end[-1] = '\0';
    /* Where it cannot work in the upper folder, overlayfs mounts read-only and does not fail. */
    if (mount("layers", MERGED, "overlay", 0, options) < 0 || statvfs(MERGED, &status) < 0 ||
        (status.f_flag & ST_RDONLY && (errno = EROFS)))
        return fail_errno("the kernel makes no overlay of its layers");
    if ((*merged = open_tree(AT_FDCWD, MERGED, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC)) < 0)
        return fail_errno("cannot copy the overlay");
    TRY(*upper = open_exact(AT_FDCWD, TOP "/" LAYER_TREE, O_RDONLY | O_DIRECTORY));
    return 0;
}
