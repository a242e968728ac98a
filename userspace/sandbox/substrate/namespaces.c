#include "sandbox/substrate/namespaces.h"

#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "enforce/overlay.h"
#include "enforce/rootfs.h"
#include "enforce/spawn.h"
#include "enforce/veth.h"
#include "sandbox/init_link.h"

#define NAMESPACES                                                                                 \
    (CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS)

EMBED(init_program, BUILD_DIR "/init/bailey-init")

static int explain_no_namespace(int result)
{
    return fail(-result,
                "%s. User namespaces are turned off or used up here. Set the sysctl "
                "user.max_user_namespaces above 0 and, where it exists, "
                "kernel.unprivileged_userns_clone to 1; in a container, its seccomp profile must "
                "allow them",
                error_message());
}

static int explain_no_rights(int result)
{
    if (result != -EPERM && result != -EACCES)
        return result;
    return fail(-result,
                "%s. A user namespace was made but has no rights here, as AppArmor arranges on "
                "Ubuntu. Load the AppArmor profile that bailey installs, set the sysctl "
                "kernel.apparmor_restrict_unprivileged_userns to 0, or run it with sudo",
                error_message());
}

struct blob namespaces_init_program(void)
{
    return init_program();
}

static void add_folder(int root, enum own_folder which, const char *path, struct frame *frame)
{
    int fd = *path ? open_exact(root, path + 1, O_RDONLY | O_DIRECTORY) : -1;

    if (fd >= 0) {
        frame->fds[frame->fd_count++] = fd;
        frame->value |= (int32_t)which;
    }
}

void namespaces_add_folders(const struct plan *plan, const char *root_path, struct frame *frame)
{
    SCOPED_FD root = open_exact(AT_FDCWD, root_path, O_PATH);

    add_folder(root, FOLDER_WORKSPACE, WORKSPACE, frame);
    add_folder(root, FOLDER_HOME, namespaces_own_home(plan), frame);
}

static int take_identity(const struct caller *caller, struct identity inside)
{
    uid_t uid = inside.uid;
    gid_t gid = inside.gid;

    if ((caller->privileged && setgroups(0, NULL) < 0) || setresgid(gid, gid, gid) < 0 ||
        setresuid(uid, uid, uid) < 0)
        return fail_errno("cannot become the sandbox's user");
    /* A change of user clears this. If the supervisor is gone already, the init finds it out. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || setsid() < 0)
        return fail_errno("cannot tie the sandbox to its supervisor");
    return 0;
}

static int set_up_namespaces(int deferred)
{
    /* The cgroup namespace is made after joining the cgroups, so that they are its root. */
    if (unshare(deferred | CLONE_NEWCGROUP) < 0) {
        int result = fail_errno("cannot make the sandbox's namespaces");

        return result == -ENOSPC ? explain_no_namespace(result) : result;
    }
    if (sethostname(HOSTNAME, strlen(HOSTNAME)) < 0)
        return fail_errno("cannot name the sandbox");
    return loopback_up();
}

int namespaces_complete(const struct namespaces *namespaces)
{
    return explain_no_rights(set_up_namespaces(namespaces->deferred));
}

/* Leaves the next program /dev/null three times. All else closes when it starts. */
static int arrange_descriptors(void)
{
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);

    if (null < 0 || dup2(null, 0) < 0 || dup2(null, 1) < 0 || dup2(null, 2) < 0 ||
        close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC) < 0)
        return fail_errno("cannot close the caller's descriptors");
    return 0;
}

static int settle_in(const struct sandbox *sandbox, const struct namespaces *namespaces,
                     int channel)
{
    struct init_process supervisor = {.channel = channel};
    int none;

    TRY(cgroup_join_v1(&sandbox->cgroup));
    TRY(arrange_descriptors());
    if (sandbox->binder.socket >= 0) {
        if (prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL) < 0)
            return fail_errno("cannot give up new privileges");
        TRY(init_send(&supervisor, (struct frame){.type = FRAME_NO_NEW_PRIVS}));
    }
    TRY(init_expect(&supervisor, FRAME_MAPPED, &none));
    TRY(explain_no_rights(take_identity(sandbox->plan->caller, namespaces->inside)));
    return namespaces->deferred ? 0 : namespaces_complete(namespaces);
}

static bool is_anothers(const struct sandbox *sandbox, int tree)
{
    struct stat status;

    return fstat(tree, &status) == 0 && status.st_uid != sandbox->identity.uid &&
           !(status.st_mode & S_IWOTH);
}

/* Root reaches folders that the sandbox's user cannot, and only root may idmap them. */
static int open_idmapped(struct sandbox *sandbox, const struct mount *mount, int idmap)
{
    bool reviewed = mount->write && sandbox->plan->review.wanted;
    struct mount opened = *mount;

    /* Below an overlay, only the host's own flags count. */
    opened.load |= reviewed && (S_ISDIR(mount->type) || S_ISREG(mount->type));
    SCOPED_FD tree = rootfs_open_tree(&opened, idmap);
    if (tree >= 0 && mount->write && is_anothers(sandbox, tree))
        TRY(plan_report(sandbox->plan, mount->rule,
                        "it belongs to another user, and the command has none of root's power to "
                        "write there; run bailey as its owner",
                        &sandbox->report));
    if (tree != -EINVAL && tree != -EPERM)
        return fd_take(&tree);
    if (reviewed)
        return fail(ENOTSUP, "its filesystem cannot be idmapped, which --review needs under root; "
                             "run bailey as an ordinary user");
    if (mount->write)
        TRY(record_add(&sandbox->record, ENTRY_REOWN, mount->path));
    TRY(plan_report(sandbox->plan, mount->rule,
                    "its filesystem cannot be idmapped, so the command has only the rights that "
                    "every user has there; run bailey as the folder's owner",
                    &sandbox->report));
    return rootfs_open_tree(mount, -1);
}

static int open_trees(struct sandbox *sandbox, int *trees, int *layers)
{
    /* Root's capabilities reach only files whose group it has, and must not open a grant further.
     */
    const struct identity without_group = {sandbox->identity.uid,
                                           SANDBOX_UID_FIRST + SANDBOX_UID_COUNT};
    SCOPED_FD idmap = -1;
    SCOPED_FD for_reading = -1;

    VEC_EACH (mount, &sandbox->plan->mounts) {
        int *tree = &trees[mount - sandbox->plan->mounts.at];

        if (mount->kind == MOUNT_HOST && mount->write && caller_is_root(sandbox->plan->caller) &&
            !mount->idmap && mount->type != S_IFCHR) {
            TRY(record_add(&sandbox->record, ENTRY_REOWN, mount->path));
            TRY(plan_report(sandbox->plan, mount->rule,
                            "a system folder is never idmapped, so the command has only the rights "
                            "that every user has there",
                            &sandbox->report));
        }
        if (!mount->idmap)
            continue;
        bool is_read = !mount->write && sandbox->others.count;
        int *map = is_read ? &for_reading : &idmap;
        if (*map < 0 &&
            (*map = identity_open_idmap(is_read ? without_group : sandbox->identity)) < 0)
            return explain_no_namespace(*map);
        /* A view has only some of the host's files, and what it lacks needs no mount. */
        if ((*tree = open_idmapped(sandbox, mount, *map)) < 0 &&
            !(*tree == -ENOENT && mount->in_view))
            return fail_within(*tree, "cannot mount %s", mount->path);
    }
    if (idmap >= 0 && sandbox->plan->review.mounts.count)
        TRY(*layers = overlay_open_layers(sandbox->layers_of_review, idmap));
    return 0;
}

static int set_limits(const struct sandbox *sandbox, const struct namespaces *namespaces)
{
    return namespaces->limits ? cgroup_limit(&sandbox->cgroup, namespaces->limits, 1) : 0;
}

static int start_child(struct sandbox *sandbox, const struct namespaces *namespaces, int *trees,
                       int layers)
{
    struct init_process *init = &sandbox->init;
    bool has_binder = sandbox->binder.socket >= 0;
    int ends[2];

    if (!has_binder)
        TRY(set_limits(sandbox, namespaces));
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno("cannot make a channel to the sandbox");
    init->channel = ends[0];
    init->pid = spawn(NAMESPACES & ~namespaces->deferred, sandbox->cgroup.fds[CGROUP_UNIFIED],
                      &init->pidfd);
    if (init->pid == 0) {
        close(ends[0]);
        if (settle_in(sandbox, namespaces, ends[1]) == 0 &&
            (!sandbox->plan->review.mounts.count ||
             overlay_cover(sandbox->plan, sandbox->layers_of_review, layers, trees) == 0))
            namespaces->body(sandbox, trees, ends[1], namespaces->context);
        init_send(&(struct init_process){.channel = ends[1]}, frame_of_result(-EIO));
        _exit(1);
    }
    fd_close(&ends[1]);
    if (init->pid < 0) {
        int result = fail_errno("cannot start the sandbox's first process");

        return result == -EPERM || result == -ENOSPC || result == -EINVAL || result == -ENOSYS
                   ? explain_no_namespace(result)
                   : result;
    }
    /* It moves before it makes its cgroup namespace, whose root is then the binder's cgroup. */
    if (has_binder)
        TRY(binder_link_admit(sandbox) ?: set_limits(sandbox, namespaces));
    TRY(explain_no_rights(
        identity_map(init->pid, sandbox->plan->caller,
                     &(struct id_map){namespaces->inside, sandbox->identity, sandbox->others})));
    /* If the child has failed already, its own message says more than this would. */
    int result = init_send(init, (struct frame){.type = FRAME_MAPPED});
    return result == -EPIPE ? 0 : result;
}

int namespaces_start(struct sandbox *sandbox, const struct namespaces *namespaces)
{
    size_t count = sandbox->plan->mounts.count;
    int *trees = rootfs_trees_new(sandbox->plan->arena, count);
    SCOPED_FD layers = -1;

    NEED(trees);
    int result = open_trees(sandbox, trees, &layers);
    if (result == 0)
        result = start_child(sandbox, namespaces, trees, layers);
    rootfs_trees_close(trees, count);
    return result;
}

/* Only a child of the process that enters a pid namespace is in it. */
static int work_inside(const struct sandbox *sandbox, const struct namespaces *namespaces)
{
    if (setns(sandbox->init.pidfd, NAMESPACES | CLONE_NEWCGROUP) < 0)
        return fail_errno("cannot enter the sandbox's namespaces");
    TRY(take_identity(sandbox->plan->caller, namespaces->inside));
    pid_t pid = fork();
    if (pid < 0)
        return fail_errno("cannot start a process in the sandbox");
    if (pid > 0) {
        close(STDIN_FILENO);
        waitpid(pid, NULL, 0);
        _exit(0);
    }
    int channel = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, CHANNEL_FD + 1);
    if (channel < 0 || (kill(-1, SIGKILL) < 0 && errno != ESRCH) ||
        prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return fail_errno("cannot clear the sandbox's namespaces");
    int result =
        arrange_descriptors() ?: namespaces->body(sandbox, NULL, channel, namespaces->context);
    dup2(channel, STDIN_FILENO);
    return result;
}

int namespaces_enter(struct sandbox *sandbox, const struct namespaces *namespaces,
                     struct helper *entered)
{
    pid_t pid = helper_fork((struct helper_setup){.kept = &sandbox->init.pidfd,
                                                  .kept_count = 1,
                                                  .stream = true,
                                                  .place = &sandbox->cgroup,
                                                  .fork_into = cgroup_fork},
                            entered);

    TRY(pid);
    if (pid == 0) {
        int result = work_inside(sandbox, namespaces);

        if (result < 0)
            init_send(&(struct init_process){.channel = STDIN_FILENO}, frame_of_result(result));
        _exit(0);
    }
    sandbox->init.channel = fd_take(&entered->socket);
    return 0;
}
