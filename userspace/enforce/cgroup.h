/* The cgroups of one sandbox: one on v2, and on a hybrid host one more for each v1 controller. */
#pragma once

#include "enforce/hierarchy.h"
#include "plan/plan.h"

/* Index of the v2 cgroup, after those of the v1 controllers. */
#define CGROUP_UNIFIED CONTROLLER_COUNT

struct cgroup {
    const char *paths[CONTROLLER_COUNT + 1]; /* null where there is none */
    int fds[CONTROLLER_COUNT + 1];
    int joins[CONTROLLER_COUNT]; /* the v1 "tasks" files */
    bool on_unified[CONTROLLER_COUNT];
    uint64_t shared_cpus; /* see struct hierarchy */
};

#define CGROUP_NONE ((struct cgroup){.fds = {-1, -1, -1, -1}, .joins = {-1, -1, -1}})

/* -1 where a figure is not known. */
struct usage {
    int64_t peak_memory; /* bytes */
    int64_t peak_pids;
    int64_t cpu_time; /* microseconds */
    int64_t oom_kills;
    int64_t forks_refused;
};

/* Chooses the paths, so that they can be recorded before anything is made. */
int cgroup_name(struct arena *arena, const struct hierarchy *hierarchy, const char *id,
                const struct limits *limits, struct cgroup *out);

/* The same for the folders of `hierarchy` themselves. */
struct cgroup cgroup_of_folders(const struct hierarchy *hierarchy);

/* The limits allow one process more, for the init. With null they are left to cgroup_limit(). */
int cgroup_create(struct cgroup *cgroup, const struct limits *limits);

/* `own_pids` is how many of the host's processes and threads are not the command's. A 0 is left. */
int cgroup_limit(const struct cgroup *cgroup, const struct limits *limits, uint64_t own_pids);

/* Moves the calling process, which has one thread, into the v1 cgroups. */
int cgroup_join_v1(const struct cgroup *cgroup);

/* Lets the cgroups below it have limits. It can then hold no process itself. */
int cgroup_share_controllers(const struct cgroup *cgroup);

/* Moves a process, or with 0 the caller. It waits for the kernel, often for milliseconds. */
int cgroup_enter(const struct cgroup *cgroup, pid_t process);

/* fork(), with the child in that cgroup. It may set `pidfd`. */
pid_t cgroup_fork(const void *cgroup, int *pidfd);

/* The same for a caller without threads, with `flags` as for spawn(). */
pid_t cgroup_spawn(const struct cgroup *cgroup, uint64_t flags, int *pidfd);

/* Gives `to` the limits and the processes of `from`. They must not be running a task. */
int cgroup_move_all(const struct cgroup *from, const struct cgroup *to,
                    const struct limits *limits);

typedef VEC(pid_t) process_list;

int cgroup_list_processes(struct arena *arena, const struct cgroup *cgroup, process_list *out);

/* The open folder that has the controller's files, or -1. */
static inline int cgroup_folder(const struct cgroup *cgroup, enum controller controller)
{
    return cgroup->fds[cgroup->on_unified[controller] ? CGROUP_UNIFIED : controller];
}

/* Of those figures, only the one that is quick to read often. */
int64_t cgroup_oom_kills(const struct cgroup *cgroup);

struct usage cgroup_usage(const struct cgroup *cgroup);

/* The bytes in use now, and those of them that are the page cache; or -1. */
int64_t cgroup_memory(const struct cgroup *cgroup);
int64_t cgroup_cache(const struct cgroup *cgroup);

/* The bytes in tmpfs files and shared memory, which no kill need free; or -1. */
int64_t cgroup_shared_memory(const struct cgroup *cgroup);

/* The bytes in the kernel's own objects, such as those files' inodes; or -1. */
int64_t cgroup_kernel_memory(const struct cgroup *cgroup);
void cgroup_close(struct cgroup *cgroup);

/* Removes a cgroup, waiting a moment for processes that are ending. One that is gone is fine. */
int cgroup_remove(const char *path);

/* The id by which the kernel programs know the v2 cgroup open at `fd`. */
int cgroup_id(int fd, uint64_t *id);

/* `mount` is an open folder of the v2 hierarchy. In doubt, a cgroup exists. */
bool cgroup_exists(int mount, uint64_t id);

/* Under a shared limit, has the kernel kill this process, and its children, before a supervisor. */
void oom_kill_first(pid_t process);
