#include "vm/guest/sandbox.h"

#include <grp.h>
#include <linux/securebits.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "enforce/confine.h"
#include "enforce/rootfs.h"
#include "enforce/spawn.h"
#include "enforce/veth.h"
#include "vm/wire.h"

#define NAMESPACES                                                                                 \
    (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS |     \
     CLONE_NEWCGROUP)

/* Any id may be the command's. Only the sandbox's root is not the guest's. */
#define ID_MAP "0 4294967294 1\n1 1 4294967293"

EMBED(init_program, BUILD_DIR "/init/bailey-init")

static const char *const supplied[] = {"proc", "dev", "sys"};

/* Its descriptors all close when it runs the init, or fails. */
struct first_process {
    int fuse, tap, init;
    int supplied[COUNT(supplied)];
};

int guest_terms_unpack(const struct frame *frame, struct unpacked_terms *out)
{
    struct guest_terms *terms = &out->terms;

    if (frame->type != FRAME_CONFINE || frame->size < sizeof(*terms))
        return fail(EBADMSG, "the guest was not given its terms");
    memcpy(terms, frame->bytes, sizeof(*terms));
    size_t filter_at = sizeof(*terms) + terms->page_count * sizeof(union bly_page);
    if (filter_at > frame->size)
        return fail(EBADMSG, "the guest's terms are malformed");
    out->table = (struct bly_table){terms->layout, (const void *)(frame->bytes + sizeof(*terms)),
                                    terms->page_count};
    out->filter = (struct blob){frame->bytes + filter_at, frame->size - filter_at};
    return 0;
}

static int become(uid_t uid, gid_t gid)
{
    if (setgroups(0, NULL) < 0 || setresgid(gid, gid, gid) < 0 || setresuid(uid, uid, uid) < 0)
        return fail_errno("cannot become the sandbox's user");
    return 0;
}

static int attach(int tree, int folder, const char *name)
{
    if (tree >= 0 && move_mount(tree, "", folder, name, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return fail_errno("cannot mount /%s in the guest", name);
    return tree < 0 ? tree : 0;
}

static int prepare(struct first_process *first)
{
    const struct mount terminals = {.kind = MOUNT_DEVPTS};

    first->fuse = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    if (first->fuse < 0)
        return fail_errno("the kernel has no FUSE");
    TRY(loopback_up());
    TRY(first->tap = veth_open_tap());
    TRY(become(0, 0));
    if (setsid() < 0 || sethostname(HOSTNAME, strlen(HOSTNAME)) < 0 || chdir(GUEST_SUPPLIED) < 0)
        return fail_errno("cannot set up the guest's sandbox");
    TRY(attach(rootfs_new_kernel_folder(&(struct mount){MOUNT_PROC, .write = true}), AT_FDCWD,
               "proc"));
    TRY(attach(rootfs_new_kernel_folder(&terminals), AT_FDCWD, "dev/pts"));
    for (size_t i = 0; i < COUNT(supplied); i++)
        if ((first->supplied[i] = open_tree(
                 AT_FDCWD, supplied[i], OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE)) < 0)
            return fail_errno("cannot copy a mount");
    return first->init = memory_program("bailey-init", init_program());
}

static int enter_root(const struct first_process *first, const struct guest_terms *terms)
{
    const struct mount shared_memory = {
        .path = "/dev/shm", .size = terms->shared_memory, .write = true, .load = true};
    char fuse[16], payload[16];

    snprintf(fuse, sizeof(fuse), "%d", first->fuse);
    snprintf(payload, sizeof(payload), "%d", WIRE_PAYLOAD_MAX);
    int root = rootfs_new_filesystem("fuse",
                                     (const char *[]){"fd", fuse, "rootmode", "40000", "user_id",
                                                      "0", "group_id", "0", "max_read", payload,
                                                      "allow_other", NULL, NULL},
                                     MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
    TRY(attach(root, AT_FDCWD, "/"));
    if (channel_send(CHANNEL_FD, &(struct frame){FRAME_LAUNCHED, .fds = {first->fuse, first->tap},
                                                 .fd_count = 2}) < 0)
        _exit(1);
    /* A policy may leave one out. */
    for (size_t i = 0; i < COUNT(supplied); i++) {
        int result = attach(first->supplied[i], root, supplied[i]);

        TRY(result == -ENOENT ? 0 : result);
    }
    if (terms->shared_memory)
        TRY(attach(rootfs_new_scratch(&shared_memory), root, "dev/shm"));
    if (fchdir(root) < 0 || chroot(".") < 0)
        return fail_errno("cannot enter the guest's root");
    return 0;
}

static int become_init(const struct first_process *first, const struct unpacked_terms *given)
{
    const struct confinement *wanted = &given->terms.confinement;
    char variable[32];
    int listener;

    /* It has yet to give up its capabilities for good, which takes one of them. */
    if (wanted->uid && prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP, 0UL, 0UL, 0UL) < 0)
        return fail_errno("cannot become the sandbox's user");
    TRY(become(wanted->uid, wanted->gid));
    TRY(confine_capabilities(!wanted->uid));
    TRY(confine_calls(given->filter, wanted->filter_flags, &listener));
    if (confinement_set_limits(wanted) < 0 || fcntl(listener, F_SETFD, 0) < 0)
        return fail_errno("cannot set a resource limit");
    snprintf(variable, sizeof(variable), LISTENER_VARIABLE "=%d", listener);
    execveat(first->init, "", (char *[]){"bailey-init", NULL}, (char *[]){variable, NULL},
             AT_EMPTY_PATH);
    return fail_errno("cannot run the sandbox's init");
}

static int run_first_process(int channel)
{
    int null = open("/dev/null", O_RDWR);
    struct first_process first = {0};
    struct unpacked_terms given;
    struct frame frame;

    if (dup2(null, 0) < 0 || dup2(null, 1) < 0 || dup2(null, 2) < 0 ||
        dup2(channel, CHANNEL_FD) < 0 || close_range(CHANNEL_FD + 1, ~0U, 0) < 0 ||
        channel_receive(CHANNEL_FD, &frame) < 0)
        _exit(1);
    frame_release(&frame);
    TRY(prepare(&first));
    if (channel_send(CHANNEL_FD, &(struct frame){.type = FRAME_DONE}) < 0 ||
        channel_receive(CHANNEL_FD, &frame) < 0)
        _exit(1);
    return guest_terms_unpack(&frame, &given)
               ?: enter_root(&first, &given.terms) ?: become_init(&first, &given);
}

static int map_ids(pid_t pid, const char *kind)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/%s_map", pid, kind);
    return file_write(AT_FDCWD, path, ID_MAP);
}

int guest_sandbox_start(const struct guest *guest)
{
    SCOPED(frame_release) struct frame answer = {0};
    SCOPED_FD pidfd = -1;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno("cannot make a channel to the sandbox");
    pid_t pid = spawn(NAMESPACES, guest->cgroup.fds[CGROUP_UNIFIED], &pidfd);
    if (pid == 0) {
        struct frame failure = frame_of_result(run_first_process(ends[1]));

        channel_send(CHANNEL_FD, &failure);
        /* The guest passes that on, and the host then ends it. */
        for (;;)
            pause();
    }
    SCOPED_FD channel = ends[0];
    fd_close(&ends[1]);
    if (pid < 0)
        return fail_errno("the kernel cannot make the sandbox's namespaces");
    TRY(map_ids(pid, "uid"));
    TRY(map_ids(pid, "gid"));
    if (channel_send(channel, &(struct frame){.type = FRAME_MAPPED}) < 0 ||
        channel_receive(channel, &answer) < 0)
        return fail(EPIPE, "the sandbox's first process ended");
    TRY(frame_result(&answer));
    return fd_take(&channel);
}
