#include "vm/guest/sandbox.h"

#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "enforce/confine.h"
#include "enforce/rootfs.h"
#include "enforce/spawn.h"
#include "enforce/veth.h"
#include "vm/guest/root.h"
#include "vm/mux.h"

#define NAMESPACES                                                                                 \
    (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS |     \
     CLONE_NEWCGROUP)

/* Any id may be the command's. Only the sandbox's root is not the guest's. */
#define ID_MAP "0 4294967294 1\n1 1 4294967293"

EMBED(init_program, BUILD_DIR "/init/bailey-init")

static int attach(int tree, int folder, const char *name)
{
    if (tree >= 0 && move_mount(tree, "", folder, name, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return fail_errno("cannot mount %s in the guest", name);
    return tree < 0 ? tree : 0;
}

static int mount_root(int fuse)
{
    char number[16], payload[16];

    snprintf(number, sizeof(number), "%d", fuse);
    snprintf(payload, sizeof(payload), "%d", MUX_PAYLOAD_MAX);
    int root = rootfs_new_filesystem("fuse",
                                     (const char *[]){"fd", number, "rootmode", "40000", "user_id",
                                                      "0", "group_id", "0", "max_read", payload,
                                                      "allow_other", NULL, NULL},
                                     MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
    return attach(root, AT_FDCWD, "/") ?: root;
}

static int enter_root(int root, int shared_memory)
{
    static const char *const copied[] = {"dev", "sys"};

    if (chdir(GUEST_SUPPLIED) < 0)
        return fail_errno("cannot enter " GUEST_SUPPLIED);
    ARRAY_EACH (name, copied) {
        int tree = open_tree(AT_FDCWD, *name, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);

        TRY(attach(tree < 0 ? fail_errno("cannot copy a mount") : tree, root, *name));
    }
    TRY(attach(rootfs_new_kernel_folder(&(struct mount){MOUNT_PROC, .write = true}), root, "proc"));
    TRY(attach(rootfs_new_kernel_folder(&(struct mount){.kind = MOUNT_DEVPTS}), root, "dev/pts"));
    TRY(attach(rootfs_new_filesystem("cgroup2", (const char *[]){NULL}, MOUNT_ATTR_RDONLY), root,
               &CGROUP_ROOT[1]));
    TRY(attach(shared_memory, root, "dev/shm"));
    return fchdir(root) < 0 || chroot(".") < 0 ? fail_errno("cannot enter the guest's root") : 0;
}

/* Its descriptors all close when it runs the init. The devices are opened as the guest's root. */
static int become_init(void)
{
    const struct mount shared_memory = {
        .path = "/dev/shm", .size = GUEST_SHARED_MEMORY, .load = true};
    struct frame launched = {FRAME_LAUNCHED, .fd_count = 3};
    int root, program, listener;
    char variable[32];

    if ((launched.fds[0] = open("/dev/fuse", O_RDWR | O_CLOEXEC)) < 0)
        return fail_errno("the kernel has no FUSE");
    TRY(loopback_up());
    TRY(launched.fds[1] = veth_open_tap());
    if (setresgid(0, 0, 0) < 0 || setresuid(0, 0, 0) < 0 || setsid() < 0 ||
        sethostname(HOSTNAME, strlen(HOSTNAME)) < 0)
        return fail_errno("cannot set up the guest's sandbox");
    TRY(launched.fds[2] = rootfs_new_scratch(&shared_memory));
    TRY(root = mount_root(launched.fds[0]));
    TRY(channel_send(CHANNEL_FD, &launched));
    TRY(enter_root(root, launched.fds[2]));
    TRY(program = memory_program("bailey-init", init_program()));
    /* Every id is mapped, so the kernel refuses others' as it does outside. */
    TRY(confine_calls(confine_filter_with_memfd(), FILTER_ANY_ID, &listener));
    if (fcntl(listener, F_SETFD, 0) < 0)
        return fail_errno("cannot pass the init its filter");
    snprintf(variable, sizeof(variable), LISTENER_VARIABLE "=%d", listener);
    execveat(program, "", (char *[]){"bailey-init", "guest", NULL}, (char *[]){variable, NULL},
             AT_EMPTY_PATH);
    return fail_errno("cannot run the sandbox's init");
}

static void run_first_process(int channel)
{
    int null = open("/dev/null", O_RDWR);
    struct frame frame;

    if (dup2(null, 0) >= 0 && dup2(null, 1) >= 0 && dup2(null, 2) >= 0 &&
        dup2(channel, CHANNEL_FD) >= 0 && close_range(CHANNEL_FD + 1, ~0U, 0) == 0 &&
        channel_receive(CHANNEL_FD, &frame) == 0) {
        frame = frame_of_result(become_init());
        channel_send(CHANNEL_FD, &frame);
    }
    _exit(1);
}

static int map_ids(pid_t pid, const char *kind)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/%s_map", pid, kind);
    return file_write(AT_FDCWD, path, ID_MAP);
}

/* Its descriptors are the caller's to keep. */
static int hear(int channel, struct frame *out)
{
    if (channel_receive(channel, out) < 0)
        return fail(EPIPE, "the sandbox's first process ended");
    int result = frame_result(out);
    free(TAKE(out->bytes));
    return result;
}

static int await_init(struct guest_sandbox *sandbox)
{
    struct frame frame;

    TRY(hear(sandbox->channel, &frame));
    *sandbox = (struct guest_sandbox){sandbox->channel, frame.fds[0], frame.fds[1], frame.fds[2]};
    struct pollfd watched[] = {{sandbox->fuse, POLLIN, 0}, {sandbox->channel, POLLIN, 0}};
    while (poll(watched, COUNT(watched), -1) > 0 && !watched[1].revents)
        TRY(root_stand_in(sandbox->fuse));
    return hear(sandbox->channel, &frame);
}

int guest_sandbox_start(const struct guest *guest, struct guest_sandbox *out)
{
    SCOPED_FD pidfd = -1;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno("cannot make a channel to the sandbox");
    pid_t pid = spawn(NAMESPACES, guest->cgroup.fds[CGROUP_UNIFIED], &pidfd);
    if (pid == 0)
        run_first_process(ends[1]);
    out->channel = ends[0];
    fd_close(&ends[1]);
    if (pid < 0)
        return fail_errno("the kernel cannot make the sandbox's namespaces");
    TRY(map_ids(pid, "uid"));
    TRY(map_ids(pid, "gid"));
    if (channel_send(out->channel, &(struct frame){.type = FRAME_MAPPED}) < 0)
        return fail(EPIPE, "the sandbox's first process ended");
    return await_init(out);
}
