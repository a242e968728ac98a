#include "enforce/id_map.h"

#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "enforce/tool.h"

static int write_proc(pid_t pid, const char *file, const char *text)
{
    char path[48];

    snprintf(path, sizeof(path), "/proc/%d/%s", pid, file);
    return file_write(AT_FDCWD, path, text);
}

/* `ranges` are two lines of a map, of which the second may be empty. */
static int write_map(pid_t pid, const char *file, const unsigned ranges[6])
{
    char text[80];

    snprintf(text, sizeof(text), ranges[5] ? "%u %u %u\n%u %u %u" : "%u %u %u", ranges[0],
             ranges[1], ranges[2], ranges[3], ranges[4], ranges[5]);
    return write_proc(pid, file, text);
}

/* Only shadow's setuid programs may give an ordinary user more than one id. */
static int run_mapper(pid_t pid, const char *name, const unsigned ranges[6])
{
    SCOPED_FD log = memfd_create("log", MFD_CLOEXEC);
    SCOPED(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions = {0};
    SCOPED_ARENA arena = {0};
    char *words[9] = {(char *)name};
    const char *program;
    pid_t mapper;
    int status;

    TRY(tool_find(&arena, name, NULL, &program));
    for (int i = 0; i < 7; i++)
        NEED(words[i + 1] = arena_printf(&arena, "%u", i ? ranges[i - 1] : (unsigned)pid));
    if (log < 0 || (errno = posix_spawn_file_actions_adddup2(&actions, log, STDERR_FILENO)) ||
        (errno = posix_spawn(&mapper, program, &actions, NULL, words, (char *[]){NULL})) ||
        TEMP_FAILURE_RETRY(waitpid(mapper, &status, 0)) < 0)
        return fail_errno("cannot run %s", program);
    return status == 0 ? 0 : tool_explain(name, status, log);
}

int identity_map(pid_t pid, const struct caller *caller, const struct id_map *map)
{
    const struct subordinate_ids *others = &map->others;
    const unsigned users[] = {map->inside.uid,     map->host.uid, 1,
                              map->inside.uid + 1, others->uid,   others->count};
    const unsigned groups[] = {map->inside.gid,     map->host.gid, 1,
                               map->inside.gid + 1, others->gid,   others->count};

    if (others->count && !caller->privileged)
        return run_mapper(pid, "newuidmap", users) ?: run_mapper(pid, "newgidmap", groups);
    TRY(write_map(pid, "uid_map", users));
    if (!caller->privileged)
        TRY(write_proc(pid, "setgroups", "deny"));
    return write_map(pid, "gid_map", groups);
}

/* It shares its parent's memory, so it calls nothing that could set errno. */
static int wait_to_be_killed(void *parent)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    while (getppid() == *(pid_t *)parent)
        pause();
    return 0;
}

static int open_mapped(pid_t pid, const struct caller *caller, const struct id_map *map)
{
    char path[32];

    TRY(identity_map(pid, caller, map));
    snprintf(path, sizeof(path), "/proc/%d/ns/user", pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? fail_errno("cannot open %s", path) : fd;
}

/* Only a process can make a user namespace. */
int identity_open_namespace(const struct caller *caller, const struct id_map *map)
{
    _Alignas(16) char stack[16384];
    pid_t own = getpid();

    /* Root may have the caller's access to files, which is not enough to map the child's ids. */
    ACCESS_FILES_AS(geteuid(), getegid());
    pid_t pid = clone(wait_to_be_killed, stack + sizeof(stack),
                      CLONE_NEWUSER | CLONE_VM | CLONE_FILES | SIGCHLD, &own);
    if (pid < 0)
        return fail_errno("cannot make a user namespace");
    int fd = open_mapped(pid, caller, map);
    kill(pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    return fd;
}

/* Other owners stay themselves; a file whose owner has no mapping cannot be written at all. */
int identity_open_idmap(struct identity identity)
{
    return identity_open_namespace(
        &(struct caller){.privileged = true},
        &(struct id_map){.host = identity, .others = {1, 1, SANDBOX_UID_FIRST - 1}});
}
