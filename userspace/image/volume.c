#include "image/volume.h"

#include <inttypes.h>
#include <linux/loop.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "enforce/rootfs.h"
#include "enforce/tool.h"

#define FOLDER "/var/lib/bailey"
#define BLOCK_BYTES 4096
#define SIZE_BITS 6
#define VOLUME_BYTES_MAX (1ULL << 42)
#define LOOP_TRIES 1000

/* Each size has a template, so sizes are rounded down to keep the templates few. */
static uint64_t round_size(uint64_t size)
{
    int spare = 64 - __builtin_clzll(size) - SIZE_BITS;

    return size > VOLUME_BYTES_MAX ? VOLUME_BYTES_MAX : size >> spare << spare;
}

/* It has no journal or backup, and so about 100 KB of it is written. */
static int format(const struct caller *caller, const char *path)
{
    static const char features[] = "none,filetype,extent,huge_file,large_file,dir_index,dir_nlink,"
                                   "ext_attr,extra_isize,flex_bg,sparse_super2,uninit_bg";
    SCOPED_ARENA arena = {0};
    SCOPED_FD log = -1;
    struct tool tool = {.arena = &arena,
                        .caller = &(struct caller){.privileged = caller->privileged},
                        .command = (const char *[]){
                            "mke2fs", "-qF", "-b4096", "-I256", "-i8192", "-m0", "-O", features,
                            "-Elazy_itable_init=1,num_backup_sb=0,nodiscard", "/volume", NULL}};
    int status;

    TRY(tool_find(&arena, "mke2fs", NULL, &tool.program) < 0
            ? fail(ENOENT, "mke2fs is not installed; get it from the package e2fsprogs")
            : 0);
    TRY(VEC_PUSH(&arena, &tool.mounts,
                 (struct mount){.kind = MOUNT_HOST,
                                .path = "/volume",
                                .source = path,
                                .type = S_IFREG,
                                .write = true}));
    TRY(status = tool_run(&tool, &log));
    return status == 0 ? 0 : tool_explain("mke2fs", status, log);
}

static int open_template(const struct state *state, const struct caller *caller, uint64_t size)
{
    SCOPED_ARENA arena = {0};
    const char *path = arena_printf(&arena, "%s/volume-%" PRIu64, state->path, size);
    const char *draft = arena_printf(&arena, "%s.%d", path ?: "", getpid());

    NEED(path && draft);
    SCOPED_FD fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        return fd_take(&fd);
    fd = open(draft, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    int result = fd < 0 || ftruncate(fd, (off_t)size) < 0 ? fail_errno("cannot make %s", draft)
                                                          : format(caller, draft);
    if (result == 0 && rename(draft, path) < 0)
        result = fail_errno("cannot make %s", path);
    unlink(draft);
    return result ?: fd_take(&fd);
}

static int open_sparse_file(uint64_t size)
{
    if (mkdir(FOLDER, 0700) < 0 && errno != EEXIST)
        return fail_errno("cannot make " FOLDER);
    SCOPED_FD file = open(FOLDER, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
    if (file < 0 || ftruncate(file, (off_t)size) < 0)
        return fail_errno("cannot make a file in " FOLDER);
    return fd_take(&file);
}

/*
 * It goes through the device, where ext4 then finds it cached, and not to the file, which attaching
 * would flush. Some kernels mount no device that is open for writing, so it is opened again.
 */
static int copy_template(int template, const char *device, int *loop)
{
    for (off_t at = 0; (at = lseek(template, at, SEEK_DATA)) >= 0;)
        if (lseek(*loop, at, SEEK_SET) < 0 ||
            sendfile(*loop, template, &at, lseek(template, at, SEEK_HOLE) - at) <= 0)
            return fail_errno("cannot write to %s", device);
    int reader = open(device, O_RDONLY | O_CLOEXEC);
    if (reader < 0)
        return fail_errno("cannot open %s", device);
    fd_close(loop);
    *loop = reader;
    return 0;
}

/* Another process may take the free device first. */
static int attach_loop(int file, char device[32])
{
    struct loop_config config = {
        .fd = file, .block_size = BLOCK_BYTES, .info.lo_flags = LO_FLAGS_AUTOCLEAR};
    SCOPED_FD control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);

    for (int try = 0; try < LOOP_TRIES; try++) {
        int number = control < 0 ? -1 : ioctl(control, LOOP_CTL_GET_FREE);

        snprintf(device, 32, "/dev/loop%d", number);
        SCOPED_FD loop = number < 0 ? -1 : open(device, O_RDWR | O_CLOEXEC);
        if (loop < 0 && (errno == ENOENT || errno == EPERM || errno == ENODEV))
            return fail(ENODEV, "this host has no loop device");
        if (loop >= 0 && ioctl(loop, LOOP_CONFIGURE, &config) == 0)
            return fd_take(&loop);
        if (errno != EBUSY && errno != ENXIO)
            break;
    }
    return fail_errno("cannot set up a loop device");
}

int volume_open(const struct state *state, const struct caller *caller, uint64_t size,
                struct identity owner)
{
    char device[32];

    ACCESS_FILES_AS(0, 0);
    SCOPED_FD template = open_template(state, caller, round_size(size));
    TRY(template);
    SCOPED_FD file = open_sparse_file(round_size(size));
    TRY(file);
    SCOPED_FD loop = attach_loop(file, device);
    TRY(loop);
    TRY(copy_template(template, device, &loop));
    SCOPED_FD volume = rootfs_new_filesystem(
        "ext4",
        (const char *[]){"source", device, "noinit_itable", NULL, "nobarrier", NULL, "acl", NULL,
                         "no_prefetch_block_bitmaps", NULL, "noauto_da_alloc", NULL, NULL},
        MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
    TRY(volume);
    if (fchownat(volume, "", owner.uid, owner.gid, AT_EMPTY_PATH) < 0)
        return fail_errno("cannot give the sandbox its layer");
    return fd_take(&volume);
}
