#include "sandbox/unpack.h"

#include <grp.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/screen.h"
#include "base/text.h"
#include "enforce/confine.h"
#include "enforce/rootfs.h"
#include "enforce/spawn.h"
#include "sandbox/identity.h"
#include "sandbox/tool.h"

#define TAG "image"
#define TMP_SIZE (64 << 20)

struct job {
    struct arena *arena;
    const struct caller *caller;
    mounts mounts;
    const char *const *command; /* the first word is the tool's name */
};

static const char reference[] = "/image:" TAG;
static const struct identity inside = {1000, 1000};

static int become_tool(const struct job *job, int mapped)
{
    char word;

    if (read(mapped, &word, 1) != 1 || (job->caller->privileged && setgroups(0, NULL) < 0) ||
        setresgid(inside.gid, inside.gid, inside.gid) < 0 ||
        setresuid(inside.uid, inside.uid, inside.uid) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
        setsid() < 0 || close_range(3, ~0U, CLOSE_RANGE_CLOEXEC) < 0)
        return fail_errno("cannot enter its namespaces");
    umask(022);
    TRY(rootfs_enter(job->arena, &(struct tree_plan){.mounts = &job->mounts}));
    TRY(confine_drop_capabilities());
    execve("/tool", (char *const *)job->command, (char *[]){"PATH=" SYSTEM_PATH, NULL});
    return fail_errno("cannot run it");
}

static void show_until_ended(const struct job *job, int pidfd)
{
    SCOPED_PROGRESS progress = {0};
    uint64_t start = clock_milliseconds();

    do
        progress_show(&progress, "unpacking the image with %s: %u s", *job->command,
                      (unsigned)((clock_milliseconds() - start) / 1000));
    while (poll(&(struct pollfd){pidfd, POLLIN, 0}, 1, PROGRESS_MILLISECONDS) == 0);
}

static int run_tool(const struct job *job)
{
    SCOPED_FD log = memfd_create("log", MFD_CLOEXEC);
    SCOPED_FD pidfd = -1;
    int ends[2], status;

    if (log < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno("cannot start %s", *job->command);
    pid_t pid =
        spawn(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC, -1, &pidfd);
    if (pid == 0) {
        close(ends[1]);
        if (dup2(log, STDIN_FILENO) < 0 || dup2(log, STDOUT_FILENO) < 0 ||
            dup2(log, STDERR_FILENO) < 0)
            error_set(errno, "cannot give it its log");
        else
            become_tool(job, ends[0]);
        dprintf(log, "%s", error_message());
        _exit(1);
    }
    int result = pid < 0 ? fail_errno("cannot make namespaces for %s", *job->command)
                         : identity_map(pid, job->caller, inside,
                                        (struct identity){job->caller->uid, job->caller->gid});
    if (result == 0)
        result = fd_write_all(ends[1], "", 1);
    close(ends[0]);
    close(ends[1]);
    if (pid > 0 && pidfd >= 0)
        show_until_ended(job, pidfd);
    if (pid > 0 && TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return fail_errno("cannot wait for %s", *job->command);
    TRY(result);
    return status == 0 ? 0 : tool_explain(*job->command, status, log);
}

static int add_mount(struct job *job, struct mount mount)
{
    NEED(mount.path && (mount.kind != MOUNT_HOST || mount.source) &&
         (mount.kind != MOUNT_FILE || mount.content));
    return VEC_PUSH(job->arena, &job->mounts, mount);
}

/* No grant is known yet, so only the system's folders are searched. */
static int finish_and_run(struct job *job, const char *target)
{
    const char *program;

    TRY(tool_find(job->arena, *job->command, NULL, &program));
    TRY(tool_mounts(job->arena, program, "/tool", &job->mounts));
    TRY(add_mount(job, (struct mount){.kind = MOUNT_SCRATCH,
                                      .path = "/tmp",
                                      .type = S_IFDIR,
                                      .size = TMP_SIZE,
                                      .write = true}));
    TRY(add_mount(
        job,
        (struct mount){
            .kind = MOUNT_HOST, .path = "/out", .source = target, .type = S_IFDIR, .write = true}));
    /* Root has the caller's access to files here, which is not enough to map the child's ids. */
    ACCESS_FILES_AS(geteuid(), getegid());
    return run_tool(job);
}

int unpack_archive(struct arena *arena, const struct caller *caller, const char *archive,
                   const char *target)
{
    struct job job = {.arena = arena,
                      .caller = caller,
                      .command =
                          (const char *[]){"tar", "-x", "--no-same-owner", "--no-same-permissions",
                                           "-f", "/archive", "-C", "/out", NULL}};

    TRY(add_mount(&job,
                  (struct mount){
                      .kind = MOUNT_HOST, .path = "/archive", .source = archive, .type = S_IFREG}));
    return finish_and_run(&job, target);
}

static int add_blob(struct job *job, const char *layout, const struct oci_blob *blob)
{
    const char *path = arena_printf(job->arena, "/image/blobs/sha256/%s", blob->hex);
    const char *source = arena_printf(job->arena, "%s/blobs/sha256/%s", layout, blob->hex);

    NEED(path && source);
    SCOPED_FD fd = open_exact(AT_FDCWD, source, O_PATH);
    if (fd < 0)
        return fail_errno("its blob %s", blob->hex);
    return add_mount(
        job, (struct mount){.kind = MOUNT_HOST, .path = path, .source = source, .type = S_IFREG});
}

static int add_text(struct job *job, const char *path, const char *content)
{
    return add_mount(job, (struct mount){.kind = MOUNT_FILE, .path = path, .content = content});
}

/* umoci needs a tag, one image and OCI's own media types, so it gets a layout made for it. */
int unpack_layers(struct arena *arena, const struct caller *caller, const char *layout,
                  const struct oci_manifest *manifest, const char *target)
{
    struct job job = {.arena = arena,
                      .caller = caller,
                      .command =
                          (const char *[]){"umoci", "--log=error", "raw", "unpack", "--rootless",
                                           "--image", reference, "/out/root", NULL}};
    const char *text = oci_write_manifest(arena, manifest);
    char hex[OCI_HEX_SIZE];

    NEED(text);
    oci_hash((struct blob){text, strlen(text)}, hex);
    TRY(add_text(&job, "/image/oci-layout", "{\"imageLayoutVersion\": \"1.0.0\"}"));
    TRY(add_text(&job, "/image/index.json", oci_write_index(arena, text, TAG)));
    TRY(add_text(&job, arena_printf(arena, "/image/blobs/sha256/%s", hex), text));
    TRY(add_blob(&job, layout, &manifest->config));
    VEC_EACH (layer, &manifest->layers)
        TRY(add_blob(&job, layout, layer));
    return finish_and_run(&job, target);
}
