#include "sandbox/freezer.h"

#include <poll.h>

#include "sandbox/command.h"

#define FREEZE_FILE "cgroup.freeze"
#define TRIES 20
#define TRY_MILLISECONDS 1000

int sandbox_freeze(struct sandbox *sandbox)
{
    int cgroup = sandbox->cgroup.fds[CGROUP_UNIFIED];

    TRY(cgroup >= 0 ? file_write(cgroup, FREEZE_FILE, "1")
                    : sandbox_open_streams(sandbox, (struct frame){.type = FRAME_FREEZE},
                                           &sandbox->freeze_token, 1));
    sandbox->frozen_at = clock_milliseconds();
    return 0;
}

/* Returns 1 once it is frozen. */
static int await_cgroup(int cgroup)
{
    SCOPED_FD events = open_exact(cgroup, "cgroup.events", O_RDONLY);
    char text[128] = "";

    TRY(events);
    do
        if (pread(events, text, sizeof(text) - 1, 0) < 0)
            return fail_errno("cannot read the sandbox's cgroup");
    while (!strstr(text, "frozen 1") &&
           poll(&(struct pollfd){events, POLLPRI, 0}, 1, TRY_MILLISECONDS) > 0);
    return !!strstr(text, "frozen 1");
}

/* A process that waits for the init's answer to a system call cannot freeze until it has that. */
int sandbox_await_frozen(struct sandbox *sandbox)
{
    int cgroup = sandbox->cgroup.fds[CGROUP_UNIFIED], frozen = 0;
    SCOPED_FD token = fd_take(&sandbox->freeze_token);

    if (cgroup < 0)
        frozen = poll(&(struct pollfd){token, POLLIN, 0}, 1, TRIES * TRY_MILLISECONDS) > 0;
    for (int try = 0; cgroup >= 0 && try < TRIES && !(frozen = await_cgroup(cgroup)); try++) {
        TRY(file_write(cgroup, FREEZE_FILE, "0"));
        usleep(1000);
        TRY(file_write(cgroup, FREEZE_FILE, "1"));
    }
    if (frozen == 0)
        return fail(ETIMEDOUT, "the sandbox's processes do not stand still; try again");
    return frozen < 0 ? frozen : 0;
}

int sandbox_thaw(struct sandbox *sandbox)
{
    int cgroup = sandbox->cgroup.fds[CGROUP_UNIFIED];

    if (sandbox->frozen_at && cgroup >= 0)
        TRY(file_write(cgroup, FREEZE_FILE, "0"));
    fd_close(&sandbox->freeze_token);
    sandbox->frozen_at = 0;
    return 0;
}
