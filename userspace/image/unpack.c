#include "image/unpack.h"

#include <inttypes.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/screen.h"
#include "enforce/spawn.h"
#include "enforce/tool.h"
#include "image/layer_files.h"
#include "image/stack.h"
#include "ipc/helper.h"

#define PROGRAM "bailey-unpack"

struct unpack_call {
    const struct unpacking *job;
    struct stack stack;
    int program;
    bool settles;
};

static void become_unpacker(const struct unpack_call *unpacker, int target, int log)
{
    const struct unpacking *job = unpacker->job;
    char bytes[24], entries[24];
    char *words[] = {PROGRAM, (char *)job->mode,   job->source < 0 ? NULL : bytes,
                     entries, (char *)job->digest, NULL};

    snprintf(bytes, sizeof(bytes), "%" PRIu64, job->room.bytes);
    snprintf(entries, sizeof(entries), "%" PRIu64, job->room.entries);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && setsid() >= 0 &&
        dup2(job->source < 0 ? log : job->source, STDIN_FILENO) >= 0 &&
        dup2(target, STDOUT_FILENO) >= 0 && dup2(log, STDERR_FILENO) >= 0 &&
        close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC) == 0)
        execveat(unpacker->program, "", words, (char *[]){NULL}, AT_EMPTY_PATH);
    dprintf(log, "cannot run it: %s", strerror(errno));
    _exit(1);
}

/* The two share the source's offset, which tells how far it has come. */
static void show_progress(const struct unpacking *job, int pidfd)
{
    SCOPED_PROGRESS progress = {0};
    struct stat status = {0};

    fstat(job->source, &status);
    do
        progress_show(&progress, "%s: %d%%", job->activity,
                      status.st_size ? (int)(lseek(job->source, 0, SEEK_CUR) * 100 / status.st_size)
                                     : 0);
    while (poll(&(struct pollfd){pidfd, POLLIN, 0}, 1, PROGRESS_MILLISECONDS) == 0);
}

static int run(const struct unpack_call *unpacker, int target)
{
    SCOPED_FD log = memfd_create("log", MFD_CLOEXEC);
    SCOPED_FD pidfd = -1;
    pid_t pid = log < 0 ? -1 : spawn(CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC, -1, &pidfd);
    int status;

    if (pid < 0)
        return fail_errno("cannot start " PROGRAM);
    if (pid == 0)
        become_unpacker(unpacker, target, log);
    show_progress(unpacker->job, pidfd);
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return fail_errno("cannot wait for " PROGRAM);
    return status == 0 ? 0 : tool_explain(PROGRAM, status, log);
}

/*
 * A layer is unpacked through an overlay of those below it. The kernel then writes the whiteouts,
 * and symlinks, hard links and folders of lower layers mean what they should.
 */
static int unpack_as_owner(void *context, struct message *answer)
{
    const struct unpack_call *unpacker = context;
    int draft = unpacker->job->draft->folder;
    SCOPED_FD tree = open_exact(draft, LAYER_TREE, O_RDONLY | O_DIRECTORY);
    SCOPED_FD merged = -1;
    SCOPED_FD upper = -1;
    struct tree_size size;

    TRY(tree);
    if (unpacker->job->below && (fremovexattr(tree, OPAQUE_ATTRIBUTE) < 0 && errno != ENODATA))
        return fail(EXDEV, "the cache's filesystem has no extended attributes");
    if (unpacker->job->below && stack_mount(&unpacker->stack, &merged, &upper) < 0)
        return -EXDEV;
    TRY(run(unpacker, merged < 0 ? tree : merged));
    if (!unpacker->settles)
        return 0;
    TRY(tree_settle(tree, &size));
    NEED(answer->json = tree_size_to_json(size));
    return 0;
}

int unpack(const struct unpacking *job, struct tree_size *size)
{
    const struct layer_store *cache = job->cache;
    const char *layers = path_join(cache->arena, cache->path, STORE_LAYERS);
    SCOPED(stack_close) struct stack stack = STACK_NONE;
    SCOPED_FD program = helper_open(PROGRAM, NULL);
    SCOPED_MESSAGE answer = {0};

    TRY(program);
    NEED(layers);
    if (job->below) {
        stack.image.layers = job->below;
        TRY(stack_folder_open(cache->caller, layers, false, -1, &stack.image.folder));
        TRY(stack_folder_open(cache->caller, path_join(cache->arena, layers, job->draft->id), true,
                              -1, &stack.top));
    }
    TRY(owner_call(job->owner, unpack_as_owner, &(struct unpack_call){job, stack, program, size},
                   &answer));
    if (size)
        *size = tree_size_of(answer.json);
    return 0;
}
