#include "ipc/peer.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fd.h"

#define PEER_PIDFD 77 /* SO_PEERPIDFD */

/* Looking at another user's namespace takes root, but anyone may read its map of users. */
static int shares_namespace(pid_t pid)
{
    char path[32], our_map[256], their_map[256];
    struct stat ours, theirs;

    snprintf(path, sizeof(path), "/proc/%d/ns/user", pid);
    if (stat("/proc/self/ns/user", &ours) == 0 && stat(path, &theirs) == 0)
        return ours.st_ino == theirs.st_ino;
    snprintf(path, sizeof(path), "/proc/%d/uid_map", pid);
    TRY(file_read(AT_FDCWD, "/proc/self/uid_map", our_map, sizeof(our_map)));
    int length = file_read(AT_FDCWD, path, their_map, sizeof(their_map));
    if (length < 0)
        return length == -ENOENT || length == -ESRCH ? 0 : length;
    return strstr(our_map, "4294967295") && strcmp(our_map, their_map) == 0;
}

int peer_identify(int socket, struct ucred *out)
{
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, out, &(socklen_t){sizeof(*out)}) < 0)
        return fail_errno("cannot identify the caller");
    int process = -1;
    /* From Linux 6.5 a pidfd proves that the pid was still the peer's when it was used. */
    int named = getsockopt(socket, SOL_SOCKET, PEER_PIDFD, &process, &(socklen_t){sizeof(process)});
    SCOPED_FD peer = process;
    if (named < 0 && errno != ENOPROTOOPT)
        return fail_errno("cannot identify the caller");
    int shares = shares_namespace(out->pid);
    if (shares < 0)
        return fail_within(shares, "cannot identify the caller");
    int ended = poll(&(struct pollfd){.fd = peer, .events = POLLIN}, 1, 0);
    if (ended < 0)
        return fail_errno("cannot identify the caller");
    if (!shares || ended)
        return fail(EPERM, "a caller must be outside any sandbox, in the agent's user namespace");
    return 0;
}
