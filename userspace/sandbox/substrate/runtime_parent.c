#include "sandbox/substrate/runtime_parent.h"

#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "enforce/confine.h"
#include "enforce/landlock.h"
#include "enforce/leftovers.h"
#include "enforce/rootfs.h"
#include "enforce/tool.h"
#include "sandbox/init_link.h"
#include "sandbox/substrate/namespaces.h"

#define CHECK_MILLISECONDS 100
#define STAGE_STATE "/tmp/state"

static int add_own(const struct plan *plan, struct mount mount, mounts *all)
{
    enum mount_kind around = plan_mount_over(plan, mount.path)->kind;

    mount.in_layers = around == MOUNT_LAYERS;
    mount.in_host = around != MOUNT_SHELL && !mount.in_layers;
    return VEC_PUSH(plan->arena, all, mount);
}

/*
 * Besides the plan's mounts, the sandbox's root gets the bootstrap folder and perhaps
 * /etc/ld.so.preload.
 */
static int enter_stage(const struct sandbox *sandbox, const struct runtime_parent *parent,
                       const int *trees)
{
    const struct plan *plan = sandbox->plan;
    const struct runtime *runtime = parent->runtime;
    mounts all = plan->mounts;

    TRY(add_own(plan,
                (struct mount){.kind = MOUNT_SHELL, .path = BOOTSTRAP_FOLDER, .type = S_IFDIR},
                &all));
    if (runtime->preload)
        TRY(add_own(plan,
                    (struct mount){.kind = MOUNT_FILE,
                                   .path = "/etc/ld.so.preload",
                                   .content = runtime->preload},
                    &all));
    int *all_trees = rootfs_trees_new(plan->arena, all.count);
    NEED(all_trees);
    memcpy(all_trees, trees, plan->mounts.count * sizeof(int));
    struct tree_plan root = {.mounts = &all,
                             .trees = all_trees,
                             .layers = namespaces_layers(sandbox),
                             .stores = sandbox->network.stores,
                             .plain = runtime->remounts_root};
    TRY(rootfs_enter(plan->arena, &(struct tree_plan){.mounts = &parent->stage,
                                                      .trees = parent->trees,
                                                      .inner = &root,
                                                      .inner_path = STAGE_ROOT}));
    return rootfs_mirror(BOOTSTRAP_FOLDER, STAGE_ROOT BOOTSTRAP_FOLDER);
}

static int place_init(void)
{
    SCOPED_FD fd =
        open(BOOTSTRAP_FOLDER BOOTSTRAP_INIT, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0555);
    struct blob program = namespaces_init_program();

    return fd < 0 ? fail_errno("cannot write the init")
                  : fd_write_all(fd, program.data, program.size);
}

static int listen_at(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    SCOPED_FD fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 || listen(fd, 1) < 0)
        return fail_errno("cannot listen at %s", path);
    return fd_take(&fd);
}

static int push_words(struct arena *arena, strings *words, const char *const *more)
{
    for (; *more; more++)
        TRY(VEC_PUSH(arena, words, *more));
    return 0;
}

static int become_runtime(const struct sandbox *sandbox, const struct runtime_parent *parent)
{
    const struct runtime *runtime = parent->runtime;
    struct arena *arena = sandbox->plan->arena;
    strings words = {0};
    sigset_t none;

    TRY(push_words(arena, &words, (const char *[]){parent->program, "--root=" STAGE_STATE, NULL}));
    TRY(push_words(arena, &words, runtime->options));
    TRY(push_words(arena, &words, (const char *[]){"run", "--detach", "--bundle=/bundle", NULL}));
    TRY(push_words(arena, &words, runtime->run_options));
    TRY(VEC_PUSH(arena, &words, sandbox->id));
    TRY(VEC_PUSH(arena, &words, NULL));
    if (runtime->prepare)
        TRY(runtime->prepare(runtime, sandbox));
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execve(parent->program, (char **)words.at,
           (char *[]){"PATH=" STAGE_HELPERS ":" SYSTEM_PATH, NULL});
    return fail_errno("cannot run it");
}

/* It returns once the runtime has started the init and has itself ended. */
static int run_runtime(const struct sandbox *sandbox, const struct runtime_parent *parent, int log)
{
    int status;
    pid_t pid = fork();

    if (pid == 0) {
        if (dup2(log, STDOUT_FILENO) < 0 || dup2(log, STDERR_FILENO) < 0)
            error_set(errno, "cannot give it its log");
        else
            become_runtime(sandbox, parent);
        dprintf(log, "%s", error_message());
        _exit(1);
    }
    if (pid < 0 || waitpid(pid, &status, 0) < 0)
        return fail_errno("cannot start %s", parent->runtime->name);
    return status == 0 ? 0 : tool_explain(parent->runtime->name, status, log);
}

/* Gives up when nothing that the runtime started is left. */
static int accept_caller(int listener, const struct runtime *runtime, int log)
{
    struct pollfd waiting = {.fd = listener, .events = POLLIN};

    for (int status = 0; poll(&waiting, 1, CHECK_MILLISECONDS) <= 0;) {
        if (waitpid(-1, &status, WNOHANG) < 0) {
            int result = tool_explain(runtime->name, status, log);

            return fail_within(result, "the init did not start");
        }
    }
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    return fd < 0 ? fail_errno("cannot accept a connection") : fd;
}

static int receive_console(int listener, const struct runtime *runtime, int log)
{
    SCOPED_FD fd = accept_caller(listener, runtime, log);
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(int))];
    } control = {0};
    char name[64];
    struct msghdr message = {.msg_iov = &(struct iovec){name, sizeof(name)},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};
    int master;

    TRY(fd);
    if (recvmsg(fd, &message, MSG_CMSG_CLOEXEC) < 0 || control.header.cmsg_type != SCM_RIGHTS)
        return fail(EPROTO, "%s sent no terminal", runtime->name);
    memcpy(&master, CMSG_DATA(&control.header), sizeof(master));
    return master;
}

static int send_confinement(const struct sandbox *sandbox, int channel)
{
    const struct plan *plan = sandbox->plan;
    struct confinement head;
    struct blob filter = confine_filter(plan);
    struct frame frame = {.type = FRAME_CONFINE, .size = sizeof(head) + filter.size};

    TRY(confine_describe(plan, &head));
    head.warms_up = has_user_space_kernel(plan->traits) && !sandbox->spec.claimed_at_once;
    if (plan_uses_landlock(plan)) {
        TRY(frame.fds[frame.fd_count++] = landlock_build(plan, STAGE_ROOT));
        head.proc_access = landlock_proc_access(plan);
    }
    NEED(frame.bytes = arena_alloc(plan->arena, frame.size, 1));
    memcpy(mempcpy(frame.bytes, &head, sizeof(head)), filter.data, filter.size);
    return init_send(&(struct init_process){.channel = channel}, frame);
}

/* Descriptors are not closed on the way, since it ends by running a program or by exiting. */
static int launch(const struct sandbox *sandbox, const struct runtime_parent *parent,
                  struct frame *launched)
{
    const struct runtime *runtime = parent->runtime;
    int log = memfd_create("log", MFD_CLOEXEC), bootstrap, console, channel;

    if (log < 0 || fcntl(log, F_SETFL, O_APPEND) < 0)
        return fail_errno("cannot make a memory file");
    TRY(bootstrap = listen_at(BOOTSTRAP_FOLDER BOOTSTRAP_CHANNEL));
    TRY(console = listen_at(STAGE_CONSOLE));
    TRY(run_runtime(sandbox, parent, log));
    TRY(channel = accept_caller(bootstrap, runtime, log));
    TRY(send_confinement(sandbox, channel));
    if (unlink(BOOTSTRAP_FOLDER BOOTSTRAP_CHANNEL) < 0 ||
        unlink(BOOTSTRAP_FOLDER BOOTSTRAP_INIT) < 0)
        return fail_errno("cannot close the bootstrap folder");

    launched->fds[launched->fd_count++] = channel;
    namespaces_add_folders(sandbox->plan, STAGE_ROOT, launched);
    if (runtime->has_console)
        TRY(launched->fds[launched->fd_count++] = receive_console(console, runtime, log));
    return 0;
}

int runtime_parent_run(const struct sandbox *sandbox, const int *trees, int supervisor,
                       const void *context)
{
    struct frame launched = {.type = FRAME_LAUNCHED};
    mode_t mask = umask(022);

    TRY(enter_stage(sandbox, context, trees));
    TRY(place_init());
    umask(mask);
    int program = memory_program("bailey-parent", namespaces_init_program());
    TRY(program);
    TRY(launch(sandbox, context, &launched));
    TRY(confine_drop_capabilities());
    /* The supervisor takes the closing of this socket to mean that the runtime's parent has run. */
    TRY(init_send(&(struct init_process){.channel = supervisor}, launched));
    execveat(program, "", (char *[]){"bailey-parent", "keep", NULL}, (char *[]){NULL},
             AT_EMPTY_PATH);
    return fail_errno("cannot run the runtime's parent");
}

int runtime_parent_run_again(const struct sandbox *sandbox, const int *trees, int supervisor,
                             const void *context)
{
    struct frame launched = {.type = FRAME_LAUNCHED};
    mode_t mask = umask(022);

    (void)trees;
    TRY(leftover_remove_tree(AT_FDCWD, STAGE_STATE));
    TRY(leftover_remove_tree(AT_FDCWD, STAGE_CONSOLE));
    TRY(place_init());
    umask(mask);
    TRY(launch(sandbox, context, &launched));
    return init_send(&(struct init_process){.channel = supervisor}, launched);
}
