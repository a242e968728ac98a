#include "enforce/cgroup.h"

#include <inttypes.h>
#include <sys/param.h>
#include <sys/single_threaded.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/replace.h"
#include "base/text.h"
#include "enforce/spawn.h"

#define CPU_PERIOD 100000 /* microseconds */
#define PIDS_MAX 4194304  /* the most that the kernel takes */
#define REMOVE_TRIES 2000
#define MOVE_ROUNDS 100
#define LIST_BYTES_MAX (32 << 20)
#define FILEID_KERNFS 0xfe

struct cgroup cgroup_of_folders(const struct hierarchy *hierarchy)
{
    struct cgroup cgroup = CGROUP_NONE;

    cgroup.paths[CGROUP_UNIFIED] = hierarchy->unified;
    cgroup.shared_cpus = hierarchy->shared_cpus;
    for (int index = 0; index < CONTROLLER_COUNT; index++) {
        const char *folder = hierarchy->parents[index];

        cgroup.on_unified[index] = folder && folder == hierarchy->unified;
        cgroup.paths[index] = cgroup.on_unified[index] ? NULL : folder;
    }
    return cgroup;
}

int cgroup_name(struct arena *arena, const struct hierarchy *hierarchy, const char *id,
                const struct limits *limits, struct cgroup *out)
{
    const char *name = arena_printf(arena, "bailey-%s", id);
    struct hierarchy own;

    NEED(name);
    TRY(hierarchy_below(arena, hierarchy, name, &own));
    *out = cgroup_of_folders(&own);
    if (!limits->cpus && !hierarchy->shared_cpus)
        out->paths[CONTROLLER_CPU] = NULL;
    return 0;
}

static int write_number(int folder, const char *file, uint64_t value)
{
    char text[24];

    snprintf(text, sizeof(text), "%" PRIu64, value);
    return file_write(folder, file, text);
}

static int limit_memory(const struct cgroup *cgroup, uint64_t bytes)
{
    int folder = cgroup_folder(cgroup, CONTROLLER_MEMORY);
    bool v2 = cgroup->on_unified[CONTROLLER_MEMORY];
    int set = write_number(folder, v2 ? "memory.max" : "memory.limit_in_bytes", bytes);

    /* On v1 it cannot be raised above the limit that includes swap. */
    if (set == -EINVAL && !v2 && write_number(folder, "memory.memsw.limit_in_bytes", bytes) == 0)
        set = write_number(folder, "memory.limit_in_bytes", bytes);
    if (set == -EBUSY)
        return fail(EBUSY, "the memory limit is below what is in use already");
    TRY(set);
    /* Swap would let the limit be passed. The file is missing where the kernel has none. */
    int result = write_number(folder, v2 ? "memory.swap.max" : "memory.memsw.limit_in_bytes",
                              v2 ? 0 : bytes);
    return result == -ENOENT ? 0 : result;
}

static int set_limits(const struct cgroup *cgroup, const struct limits *limits, uint64_t own_pids)
{
    int pids = cgroup_folder(cgroup, CONTROLLER_PIDS), cpu = cgroup_folder(cgroup, CONTROLLER_CPU);

    if (cgroup_folder(cgroup, CONTROLLER_MEMORY) >= 0 && limits->memory)
        TRY(limit_memory(cgroup, limits->memory));
    if (pids >= 0 && limits->pids)
        TRY(write_number(pids, "pids.max", MIN(limits->pids + own_pids, PIDS_MAX)));
    /* v1 refuses a quota above that of a cgroup around it. */
    if (cpu >= 0 && limits->cpus)
        TRY(write_number(cpu, cgroup->on_unified[CONTROLLER_CPU] ? "cpu.max" : "cpu.cfs_quota_us",
                         MIN(limits->cpus, cgroup->shared_cpus ?: UINT64_MAX) * CPU_PERIOD / 1000));
    return 0;
}

int cgroup_limit(const struct cgroup *cgroup, const struct limits *limits, uint64_t own_pids)
{
    int result = set_limits(cgroup, limits, own_pids);

    return result < 0 ? fail_within(result, "cannot set the sandbox's limits") : 0;
}

int cgroup_create(struct cgroup *cgroup, const struct limits *limits)
{
    for (int index = 0; index <= CGROUP_UNIFIED; index++) {
        const char *path = cgroup->paths[index];

        if (!path)
            continue;
        /* Two v1 controllers may share a hierarchy, and so a folder. */
        if (mkdir(path, 0755) < 0 && errno != EEXIST)
            return fail_errno("cannot make the cgroup %s", path);
        cgroup->fds[index] = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (cgroup->fds[index] < 0)
            return fail_errno("cannot open the cgroup %s", path);
        if (index == CGROUP_UNIFIED)
            continue;
        cgroup->joins[index] = openat(cgroup->fds[index], "tasks", O_WRONLY | O_CLOEXEC);
        if (cgroup->joins[index] < 0)
            return fail_errno("cannot open %s/tasks", path);
    }
    return limits ? cgroup_limit(cgroup, limits, 1) : 0;
}

/* A thread that moves itself is spared a global lock, which takes milliseconds to get. */
int cgroup_join_v1(const struct cgroup *cgroup)
{
    for (int index = 0; index < CONTROLLER_COUNT; index++)
        if (cgroup->joins[index] >= 0 && write(cgroup->joins[index], "0", 1) < 0)
            return fail_errno("cannot enter the cgroup %s", cgroup->paths[index]);
    return 0;
}

int cgroup_share_controllers(const struct cgroup *cgroup)
{
    char request[64] = "", *end = request;

    for (int index = 0; index < CONTROLLER_COUNT; index++)
        if (cgroup->on_unified[index])
            end = stpcpy(stpcpy(stpcpy(end, "+"), controller_name(index)), " ");
    return *request ? file_write(cgroup->fds[CGROUP_UNIFIED], "cgroup.subtree_control", request)
                    : 0;
}

int cgroup_enter(const struct cgroup *cgroup, pid_t process)
{
    for (int index = 0; index <= CGROUP_UNIFIED; index++) {
        int result =
            cgroup->paths[index] ? write_number(cgroup->fds[index], "cgroup.procs", process) : 0;

        if (result < 0)
            return fail_within(result, "cannot enter the cgroup %s", cgroup->paths[index]);
    }
    return 0;
}

static pid_t end_unless_joined(int joined)
{
    if (joined < 0) {
        say("%s", error_message());
        _exit(1);
    }
    return 0;
}

pid_t cgroup_spawn(const struct cgroup *cgroup, uint64_t flags, int *pidfd)
{
    return spawn(flags, cgroup->fds[CGROUP_UNIFIED], pidfd)
               ?: end_unless_joined(cgroup_join_v1(cgroup));
}

/*
 * To be born in a cgroup takes no time, and to move there takes milliseconds. But spawn() is not
 * safe beside threads, which a supervisor may have by the time that it starts a gateway.
 */
pid_t cgroup_fork(const void *cgroup, int *pidfd)
{
    if (__libc_single_threaded)
        return cgroup_spawn(cgroup, 0, pidfd);
    return fork() ?: end_unless_joined(cgroup_enter(cgroup, 0));
}

int cgroup_list_processes(struct arena *arena, const struct cgroup *cgroup, process_list *out)
{
    int index = CGROUP_UNIFIED;
    struct blob text = {"", 0};

    while (index >= 0 && cgroup->fds[index] < 0)
        index--;
    if (index >= 0)
        TRY(file_load(arena, cgroup->fds[index], "cgroup.procs", LIST_BYTES_MAX, &text));
    /* A process of another pid namespace is listed as 0. */
    for (char *at = (char *)text.data; *at; at++) {
        pid_t process = (pid_t)strtol(at, &at, 10);

        if (process > 0)
            TRY(VEC_PUSH(arena, out, process));
    }
    return 0;
}

/* The number after `key` at the start of a line, or with "" the first in the file. */
static int64_t read_number(int folder, const char *file, const char *key)
{
    char text[1024], *cursor = text;

    if (folder < 0 || file_read(folder, file, text, sizeof(text)) < 0)
        return -1;
    for (const char *line; (line = strsep(&cursor, "\n"));)
        if (text_after(line, key))
            return strtoll(text_after(line, key), NULL, 10);
    return -1;
}

/* A runtime may start a process at any time, so it goes on until it finds none. */
int cgroup_move_all(const struct cgroup *from, const struct cgroup *to, const struct limits *limits)
{
    int64_t pids = read_number(cgroup_folder(from, CONTROLLER_PIDS), "pids.max", "");
    struct limits same = *limits;

    if (pids < 0 && cgroup_folder(from, CONTROLLER_PIDS) >= 0)
        return fail_within(-EIO, "cannot read the sandbox's limits");
    same.pids = MAX(pids, 0);
    TRY(cgroup_limit(to, &same, 0));
    for (int round = 0; round < MOVE_ROUNDS; round++) {
        SCOPED_ARENA arena = {0};
        process_list left = {0};

        TRY(cgroup_list_processes(&arena, from, &left));
        if (left.count == 0)
            return 0;
        VEC_EACH (process, &left) {
            int result = cgroup_enter(to, *process);

            TRY(result == -ESRCH ? 0 : result);
        }
    }
    return fail(EBUSY, "the sandbox's processes do not leave their cgroup");
}

int64_t cgroup_oom_kills(const struct cgroup *cgroup)
{
    return read_number(cgroup_folder(cgroup, CONTROLLER_MEMORY),
                       cgroup->on_unified[CONTROLLER_MEMORY] ? "memory.events"
                                                             : "memory.oom_control",
                       "oom_kill ");
}

int64_t cgroup_memory(const struct cgroup *cgroup)
{
    return read_number(
        cgroup_folder(cgroup, CONTROLLER_MEMORY),
        cgroup->on_unified[CONTROLLER_MEMORY] ? "memory.current" : "memory.usage_in_bytes", "");
}

int64_t cgroup_cache(const struct cgroup *cgroup)
{
    return read_number(cgroup_folder(cgroup, CONTROLLER_MEMORY), "memory.stat",
                       cgroup->on_unified[CONTROLLER_MEMORY] ? "file " : "cache ");
}

int64_t cgroup_shared_memory(const struct cgroup *cgroup)
{
    return read_number(cgroup_folder(cgroup, CONTROLLER_MEMORY), "memory.stat", "shmem ");
}

int64_t cgroup_kernel_memory(const struct cgroup *cgroup)
{
    int memory = cgroup_folder(cgroup, CONTROLLER_MEMORY);

    return cgroup->on_unified[CONTROLLER_MEMORY]
               ? read_number(memory, "memory.stat", "slab ")
               : read_number(memory, "memory.kmem.usage_in_bytes", "");
}

struct usage cgroup_usage(const struct cgroup *cgroup)
{
    int memory = cgroup_folder(cgroup, CONTROLLER_MEMORY),
        pids = cgroup_folder(cgroup, CONTROLLER_PIDS);
    bool v2 = cgroup->on_unified[CONTROLLER_MEMORY];
    int64_t peak_pids = read_number(pids, "pids.peak", "");

    return (struct usage){
        .peak_memory = read_number(memory, v2 ? "memory.peak" : "memory.max_usage_in_bytes", ""),
        .peak_pids = peak_pids > 0 ? peak_pids - 1 : -1,
        .cpu_time = read_number(cgroup->fds[CGROUP_UNIFIED], "cpu.stat", "usage_usec "),
        .oom_kills = cgroup_oom_kills(cgroup),
        .forks_refused = read_number(pids, "pids.events", "max "),
    };
}

void cgroup_close(struct cgroup *cgroup)
{
    ARRAY_EACH (fd, cgroup->fds)
        fd_close(fd);
    ARRAY_EACH (fd, cgroup->joins)
        fd_close(fd);
}

int cgroup_remove(const char *path)
{
    for (int try = 0; rmdir(path) < 0 && errno != ENOENT; try++) {
        if (errno != EBUSY || try == REMOVE_TRIES)
            return fail_errno("cannot remove the cgroup %s", path);
        usleep(1000);
    }
    return 0;
}

int cgroup_id(int fd, uint64_t *id)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return fail_errno("cannot identify the cgroup");
    *id = status.st_ino;
    return 0;
}

bool cgroup_exists(int mount, uint64_t id)
{
    union {
        struct file_handle handle;
        char room[sizeof(struct file_handle) + sizeof(id)];
    } named = {.handle = {.handle_bytes = sizeof(id), .handle_type = FILEID_KERNFS}};

    memcpy(named.handle.f_handle, &id, sizeof(id));
    SCOPED_FD fd = open_by_handle_at(mount, &named.handle, O_PATH | O_CLOEXEC);
    return fd >= 0 || errno != ESTALE;
}

/*
 * This leaves an init room to rank its children higher still. Where it fails, size alone decides.
 */
void oom_kill_first(pid_t process)
{
    char path[48];

    snprintf(path, sizeof(path), "/proc/%d/oom_score_adj", process);
    file_write(AT_FDCWD, path, "975");
}
