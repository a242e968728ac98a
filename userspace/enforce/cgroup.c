#include "enforce/cgroup.h"

#include <inttypes.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"

#define CPU_PERIOD 100000 /* microseconds */
#define PIDS_MAX 4194304  /* the most that the kernel takes */
#define REMOVE_TRIES 2000
#define FILEID_KERNFS 0xfe

int cgroup_name(struct arena *arena, const struct hierarchy *hierarchy, const char *id,
                const struct limits *limits, struct cgroup *out)
{
    struct cgroup cgroup = CGROUP_NONE;

    for (int index = 0; index <= CGROUP_UNIFIED; index++) {
        bool v1 = index != CGROUP_UNIFIED;
        const char *parent = v1 ? hierarchy->parents[index] : hierarchy->unified;

        if (v1 && parent && parent == hierarchy->unified)
            cgroup.on_unified[index] = true;
        else if (parent && (index != CONTROLLER_CPU || limits->cpus))
            NEED(cgroup.paths[index] = arena_printf(arena, "%s/bailey-%s", parent, id));
    }
    *out = cgroup;
    return 0;
}

static int folder_of(const struct cgroup *cgroup, enum controller controller)
{
    return cgroup->fds[cgroup->on_unified[controller] ? CGROUP_UNIFIED : controller];
}

static int write_number(int folder, const char *file, uint64_t value)
{
    char text[24];

    snprintf(text, sizeof(text), "%" PRIu64, value);
    return file_write(folder, file, text);
}

static int limit_memory(const struct cgroup *cgroup, uint64_t bytes)
{
    int folder = folder_of(cgroup, CONTROLLER_MEMORY);
    bool v2 = cgroup->on_unified[CONTROLLER_MEMORY];

    TRY(write_number(folder, v2 ? "memory.max" : "memory.limit_in_bytes", bytes));
    /* Swap would let the limit be passed. The file is missing where the kernel has none. */
    int result = write_number(folder, v2 ? "memory.swap.max" : "memory.memsw.limit_in_bytes",
                              v2 ? 0 : bytes);
    return result == -ENOENT ? 0 : result;
}

static int set_limits(const struct cgroup *cgroup, const struct limits *limits, uint64_t own_pids)
{
    int pids = folder_of(cgroup, CONTROLLER_PIDS), cpu = folder_of(cgroup, CONTROLLER_CPU);

    if (folder_of(cgroup, CONTROLLER_MEMORY) >= 0)
        TRY(limit_memory(cgroup, limits->memory));
    if (pids >= 0)
        TRY(write_number(pids, "pids.max", MIN(limits->pids + own_pids, PIDS_MAX)));
    if (cpu >= 0 && limits->cpus)
        TRY(write_number(cpu, cgroup->on_unified[CONTROLLER_CPU] ? "cpu.max" : "cpu.cfs_quota_us",
                         limits->cpus * CPU_PERIOD / 1000));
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

struct usage cgroup_usage(const struct cgroup *cgroup)
{
    int memory = folder_of(cgroup, CONTROLLER_MEMORY), pids = folder_of(cgroup, CONTROLLER_PIDS);
    bool v2 = cgroup->on_unified[CONTROLLER_MEMORY];
    int64_t peak_pids = read_number(pids, "pids.peak", "");

    return (struct usage){
        .peak_memory = read_number(memory, v2 ? "memory.peak" : "memory.max_usage_in_bytes", ""),
        .peak_pids = peak_pids > 0 ? peak_pids - 1 : -1,
        .cpu_time = read_number(cgroup->fds[CGROUP_UNIFIED], "cpu.stat", "usage_usec "),
        .oom_kills = read_number(memory, v2 ? "memory.events" : "memory.oom_control", "oom_kill "),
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
