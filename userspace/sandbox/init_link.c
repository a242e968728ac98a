#include "sandbox/init_link.h"

#include <poll.h>
#include <string.h>
#include <sys/wait.h>

#include "base/shortage.h"

#define END_MILLISECONDS 100

static int lost(int result)
{
    if (result == -EPIPE)
        return fail(EPIPE, "the sandbox's init ended unexpectedly");
    return fail(-result, "cannot talk to the sandbox's init: %s", strerror(-result));
}

int init_send(const struct init_process *init, struct frame frame)
{
    int result = channel_send(init->channel, &frame);

    return result < 0 ? lost(result) : 0;
}

int init_await_word(const struct init_process *init, const char *name)
{
    struct pollfd channel = {.fd = init->channel, .events = POLLIN};
    int ready = TEMP_FAILURE_RETRY(poll(&channel, 1, START_SECONDS * 1000));

    if (ready < 0)
        return fail_errno("cannot wait for %s", name);
    if (ready == 0)
        return fail(ETIMEDOUT, "%s did not start within %d s", name, START_SECONDS);
    return 0;
}

int init_receive(const struct init_process *init, struct frame *out)
{
    int result = channel_receive(init->channel, out);

    if (result < 0)
        return lost(result);
    if (frame_result(out) == 0)
        return 0;
    frame_release(out);
    return -EIO;
}

int init_expect(const struct init_process *init, enum frame_type type, int *fd)
{
    SCOPED(frame_release) struct frame frame = {0};

    TRY(init_receive(init, &frame));
    if (frame.type != type)
        return fail(EPROTO, "the sandbox's init sent an unexpected message");
    *fd = frame.fd_count ? frame.fds[--frame.fd_count] : -1;
    return 0;
}

int init_take_folders(struct init_process *init, struct frame *frame)
{
    if (frame->fd_count < (size_t)__builtin_popcount(frame->value))
        return fail(EPROTO, "the sandbox's init sent an unexpected message");
    if (frame->value & FOLDER_HOME)
        init->home = frame->fds[--frame->fd_count];
    if (frame->value & FOLDER_WORKSPACE)
        init->workspace = frame->fds[--frame->fd_count];
    return 0;
}

int init_explain_end(const struct init_process *init, int result)
{
    struct pollfd ended = {.fd = init->pidfd, .events = POLLIN};
    siginfo_t status = {0};

    if (result != -EPIPE || poll(&ended, 1, END_MILLISECONDS) <= 0 ||
        waitid(P_PIDFD, init->pidfd, &status, WEXITED | WNOWAIT) < 0 ||
        status.si_code != CLD_EXITED || !is_shortage(status.si_status))
        return result;
    return fail(EPIPE, "the sandbox's init ended: %s", strerror(status.si_status));
}
