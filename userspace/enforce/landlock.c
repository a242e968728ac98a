#include "enforce/landlock.h"

#include <linux/landlock.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/shortage.h"

/* Newer than the kernel headers that this builds with. */
#define ACCESS_TRUNCATE (1ULL << 14)     /* ABI 3 */
#define ACCESS_RESOLVE_UNIX (1ULL << 16) /* ABI 9; only for sockets made outside the sandbox */
#define SCOPE_SOCKETS_AND_SIGNALS 3      /* ABI 6 */

struct ruleset_attributes {
    uint64_t handled_fs, handled_net, scoped;
};

#define ACCESS_READ (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define ACCESS_WRITE_FILE (LANDLOCK_ACCESS_FS_WRITE_FILE | ACCESS_TRUNCATE)
#define ACCESS_WRITE_FOLDER                                                                        \
    (LANDLOCK_ACCESS_FS_REMOVE_DIR | LANDLOCK_ACCESS_FS_REMOVE_FILE |                              \
     LANDLOCK_ACCESS_FS_MAKE_DIR | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_SOCK |    \
     LANDLOCK_ACCESS_FS_MAKE_FIFO | LANDLOCK_ACCESS_FS_MAKE_SYM | LANDLOCK_ACCESS_FS_REFER)

int landlock_abi(void)
{
    int abi = looked_at("Landlock", (int)syscall(SYS_landlock_create_ruleset, NULL, 0,
                                                 LANDLOCK_CREATE_RULESET_VERSION));

    /* The first ABI refuses every rename between folders. */
    return abi >= 2 ? abi : 0;
}

static uint64_t handled_by(int abi)
{
    uint64_t handled = (LANDLOCK_ACCESS_FS_REFER << 1) - 1;

    if (abi >= 3)
        handled |= ACCESS_TRUNCATE;
    return abi >= LANDLOCK_ABI_SOCKETS ? handled | ACCESS_RESOLVE_UNIX : handled;
}

/* Rights reach down through mounts, so a private folder must not get the host's sockets. */
static uint64_t access_for(const struct mount *mount)
{
    uint64_t access = mount->exec ? LANDLOCK_ACCESS_FS_EXECUTE : 0;

    if (mount->kind == MOUNT_MASK || mount->kind == MOUNT_SHADOWED || S_ISLNK(mount->type))
        return 0;
    if (mount->write)
        access |= ACCESS_WRITE_FILE | (S_ISDIR(mount->type) ? ACCESS_WRITE_FOLDER : 0);
    if (mount->write && mount->kind == MOUNT_HOST)
        access |= ACCESS_RESOLVE_UNIX;
    return access;
}

static int allow(int ruleset, int root, const char *path, uint64_t access)
{
    if (!access)
        return 0;
    SCOPED_FD fd = open_exact(root, path[1] ? path + 1 : ".", O_PATH);
    struct landlock_path_beneath_attr rule = {.allowed_access = access, .parent_fd = fd};

    /* What cannot be reached needs no right. */
    if (fd == -EACCES || fd == -ENOENT)
        return 0;
    TRY(fd);
    if (syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0)
        return fail_errno("Landlock refuses a rule for %s", path);
    return 0;
}

int landlock_build(const struct plan *plan, const char *root_path)
{
    int abi = plan->host->landlock;
    struct ruleset_attributes attributes = {.handled_fs = handled_by(abi),
                                            .scoped = abi >= 6 ? SCOPE_SOCKETS_AND_SIGNALS : 0};
    SCOPED_FD ruleset =
        (int)syscall(SYS_landlock_create_ruleset, &attributes, sizeof(attributes), 0);

    if (ruleset < 0)
        return fail_errno("cannot make a Landlock ruleset");
    SCOPED_FD root = open_exact(AT_FDCWD, root_path, O_PATH | O_DIRECTORY);
    TRY(root);
    /* The root is the sandbox's own, and holds only what may be read. */
    TRY(allow(ruleset, root, "/", ACCESS_READ));
    VEC_EACH (mount, &plan->mounts)
        TRY(allow(ruleset, root, mount->path, access_for(mount) & attributes.handled_fs));
    return fd_take(&ruleset);
}

uint64_t landlock_proc_access(const struct plan *plan)
{
    VEC_EACH (mount, &plan->mounts)
        if (mount->kind == MOUNT_PROC)
            return access_for(mount) & handled_by(plan->host->landlock);
    return 0;
}

int landlock_enter(int ruleset)
{
    if (syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
        return fail_errno("cannot enter the Landlock ruleset");
    return 0;
}

int landlock_limit_changes(const strings *folders)
{
    int abi = landlock_abi();
    struct ruleset_attributes attributes = {
        .handled_fs = handled_by(abi) & ~(ACCESS_READ | LANDLOCK_ACCESS_FS_EXECUTE)};

    if (!abi)
        return 0;
    SCOPED_FD ruleset =
        (int)syscall(SYS_landlock_create_ruleset, &attributes, sizeof(attributes), 0);
    if (ruleset < 0)
        return fail_errno("cannot make a Landlock ruleset");
    SCOPED_FD root = open_exact(AT_FDCWD, "/", O_PATH | O_DIRECTORY);
    TRY(root);
    TRY(allow(ruleset, root, "/dev/null", LANDLOCK_ACCESS_FS_WRITE_FILE));
    VEC_EACH (folder, folders)
        if (S_ISDIR(type_at(*folder, "")))
            TRY(allow(ruleset, root, *folder,
                      (ACCESS_WRITE_FILE | ACCESS_WRITE_FOLDER) & attributes.handled_fs));
    return landlock_enter(ruleset);
}
