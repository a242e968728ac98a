#include "enforce/id_map.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "base/fd.h"

static int write_proc(pid_t pid, const char *file, const char *text)
{
    char path[48];

    snprintf(path, sizeof(path), "/proc/%d/%s", pid, file);
    return file_write(AT_FDCWD, path, text);
}

int identity_map(pid_t pid, const struct caller *caller, struct identity inside,
                 struct identity identity)
{
    char map[32];

    snprintf(map, sizeof(map), "%u %u 1", inside.uid, identity.uid);
    TRY(write_proc(pid, "uid_map", map));
    if (!caller->privileged)
        TRY(write_proc(pid, "setgroups", "deny"));
    snprintf(map, sizeof(map), "%u %u 1", inside.gid, identity.gid);
    return write_proc(pid, "gid_map", map);
}

static int end_at_once(void *unused)
{
    (void)unused;
    return 0;
}

static int open_mapped(pid_t pid, struct identity identity)
{
    char text[64];

    /* Other owners stay themselves; a file whose owner has no mapping cannot be written at all. */
    snprintf(text, sizeof(text), "0 %u 1\n1 1 %u", identity.uid, SANDBOX_UID_FIRST - 1);
    TRY(write_proc(pid, "uid_map", text));
    TRY(write_proc(pid, "gid_map", text));
    snprintf(text, sizeof(text), "/proc/%d/ns/user", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? fail_errno("cannot open %s", text) : fd;
}

/* Only a process can make a user namespace, but one that has ended keeps it until it is reaped. */
int identity_open_idmap(struct identity identity)
{
    _Alignas(16) char stack[16384];
    pid_t pid = clone(end_at_once, stack + sizeof(stack),
                      CLONE_NEWUSER | CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD, NULL);

    if (pid < 0)
        return fail_errno("cannot make a user namespace");
    int fd = open_mapped(pid, identity);
    waitpid(pid, NULL, 0);
    return fd;
}
