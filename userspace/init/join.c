#include "init/join.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/architecture.h"
#include "base/fd.h"
#include "init/channel.h"

#define NOBODY 65534

/* From the kernel's headers, which this C library lacks. */
#define LANDLOCK_PATH_BENEATH 1
#define LANDLOCK_ADD_RULE 445
#define LANDLOCK_RESTRICT_SELF 446

static bool warms_up;

int join_supervisor(int *console)
{
    const struct sockaddr_un bootstrap = {AF_UNIX, BOOTSTRAP_FOLDER BOOTSTRAP_CHANNEL};
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);

    if (fd != CHANNEL_FD || connect(fd, (const struct sockaddr *)&bootstrap, sizeof(bootstrap)) < 0)
        return -1;
    *console = isatty(STDIN_FILENO) ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : -1;
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (null < 0 || dup2(null, 0) < 0 || dup2(null, 1) < 0 || dup2(null, 2) < 0)
        return -1;
    return close(null);
}

static int map_id(const char *path, uint32_t id)
{
    char map[32];

    snprintf(map, sizeof(map), "%u 0 1", id);
    return file_write(AT_FDCWD, path, map);
}

/* A runtime needs an id 0, and an ordinary user has only one id to give it. So it is renamed. */
static int become_user(const struct confinement *wanted)
{
    if (unshare(CLONE_NEWUSER) < 0 ||
        (file_write(AT_FDCWD, "/proc/self/setgroups", "deny") < 0 && errno != ENOENT) ||
        map_id("/proc/self/uid_map", wanted->uid) < 0)
        return -1;
    return map_id("/proc/self/gid_map", wanted->gid);
}

static int enter_ruleset(int ruleset, uint64_t proc_access)
{
    struct __attribute__((packed)) {
        uint64_t access;
        int32_t folder;
    } rule = {proc_access, open("/proc", O_PATH | O_CLOEXEC)};

    if (proc_access && syscall(LANDLOCK_ADD_RULE, ruleset, LANDLOCK_PATH_BENEATH, &rule, 0) < 0)
        return -1;
    close(rule.folder);
    return (int)syscall(LANDLOCK_RESTRICT_SELF, ruleset, 0);
}

/* gVisor's /dev belongs to id 0, and its devices cannot be written on a read-only mount. */
static int give_away(const char *folder)
{
    return chown(folder, NOBODY, NOBODY) == 0 || errno == EROFS || errno == ENOENT ? 0 : -1;
}

static const char *confine(const struct frame *frame, int *listener)
{
    struct confinement wanted;

    errno = EBADMSG;
    if (frame->type != FRAME_CONFINE || frame->size <= sizeof(wanted))
        return "the init was not told how to confine itself";
    memcpy(&wanted, frame->bytes, sizeof(wanted));
    warms_up = wanted.warms_up;
    if (give_away("/dev") < 0 || give_away("/dev/net") < 0)
        return "the init cannot give /dev away";
    if (wanted.uid && become_user(&wanted) < 0)
        return "the init cannot become the sandbox's user";
    if ((wanted.uid ? capabilities_keep(0, 0)
                    : capabilities_keep(CAPABILITIES_OF_ROOT, CAPABILITIES_OF_INIT)) < 0)
        return "the init cannot drop its capabilities";
    if (frame->fd_count && enter_ruleset(frame->fds[0], wanted.proc_access) < 0)
        return "the init cannot enter the Landlock ruleset";
    if (filter_install_listening(frame->bytes + sizeof(wanted), frame->size - sizeof(wanted),
                                 wanted.filter_flags, listener) < 0)
        return "the init cannot install the seccomp filter";
    if (confinement_set_limits(&wanted) < 0)
        return "the init cannot set a resource limit";
    return NULL;
}

const char *join_confine(int *listener)
{
    struct frame frame = {0};

    if (channel_receive(CHANNEL_FD, &frame) < 0)
        _exit(1);
    const char *failed = confine(&frame, listener);
    if (!failed)
        frame_release(&frame);
    return failed;
}

void join_warm_up(void)
{
    if (!warms_up)
        return;
    SCOPED_FD loader = open(ARCHITECTURE_LOADER, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    pid_t pid = fork();

    if (pid == 0)
        _exit(0);
    if (pid > 0)
        waitpid(pid, NULL, 0);
}

/* The guest has installed the filter, and its kernel programs take the place of Landlock. */
const char *join_guest(void)
{
    struct frame frame = {.type = FRAME_DONE};
    struct confinement wanted;

    if (channel_send(CHANNEL_FD, &frame) < 0 || channel_receive(CHANNEL_FD, &frame) < 0 ||
        frame.size != sizeof(wanted))
        _exit(1);
    memcpy(&wanted, frame.bytes, sizeof(wanted));
    frame_release(&frame);
    if ((wanted.uid ? capabilities_keep(0, CAPABILITIES_OF_ROOT)
                    : capabilities_keep(CAPABILITIES_OF_ROOT, CAPABILITIES_OF_INIT)) < 0 ||
        setresgid(wanted.gid, wanted.gid, wanted.gid) < 0 ||
        setresuid(wanted.uid, wanted.uid, wanted.uid) < 0 ||
        (wanted.uid && capabilities_set(0, 0) < 0))
        return "the init cannot become the sandbox's user";
    return confinement_set_limits(&wanted) < 0 ? "the init cannot set a resource limit" : NULL;
}
