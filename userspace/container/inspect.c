/* What a container is, as the host shows it: its cgroup, namespaces, capabilities and root. */
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "container/bind.h"

#define OWN_CGROUP_REMEDY "give it one of its own, on cgroup v2"

static int read_whole(struct arena *arena, int folder, const char *path, struct blob *out)
{
    SCOPED_FD fd = openat(folder, path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);

    if (fd < 0)
        return fail_errno("cannot open it");
    return fd_read_all(arena, fd, CONTAINER_JSON_MAX, out);
}

int process_field(struct arena *arena, int process, const char *file, const char *start,
                  const char **out)
{
    struct blob text = {0};
    int result = read_whole(arena, process, file, &text);

    if (result < 0)
        return fail_within(result, "the process's %s", file);
    char *cursor = arena_strdup(arena, text.data);
    NEED(cursor);
    for (const char *line; (line = strsep(&cursor, "\n"));)
        if ((*out = text_after(line, start)))
            return 0;
    return fail(ENOENT, "the process's %s has no line for %s", file, start);
}

static int open_cgroup(struct arena *arena, const char *mount, int process, int *fd)
{
    const char *path, *own;
    size_t levels = 0;

    TRY(process_field(arena, process, "cgroup", "0::", &path));
    TRY(process_field(arena, AT_FDCWD, "/proc/self/cgroup", "0::", &own));
    if (path_within(own, path))
        return fail(ENOTSUP, "it shares the cgroup %s with its runtime; " OWN_CGROUP_REMEDY, path);
    if (path_within(path, "/.."))
        return fail(ENOTSUP, "its cgroup is outside the hook's cgroup namespace");
    const char *name = path;
    for (size_t length; (length = path_next(&name)); name += length)
        levels++;
    if (levels > BLY_LEVELS_MAX)
        return fail(ENOTSUP, "its cgroup is more than %d levels deep", BLY_LEVELS_MAX);
    NEED(path = arena_printf(arena, "%s%s", mount, path));
    *fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return *fd < 0 ? fail_errno("cannot open its cgroup %s", path) : 0;
}

/* Sets *own to the inode of this process's namespace of that kind. */
static int compare_namespace(int process, const char *kind, bool *same, uint32_t *own)
{
    SCOPED_FD self = open("/proc/thread-self", O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct stat theirs, ours;

    if (fstatat(process, kind, &theirs, 0) < 0 || fstatat(self, kind, &ours, 0) < 0)
        return fail_errno("cannot look at its %s", kind);
    *same = theirs.st_ino == ours.st_ino;
    *own = ours.st_ino;
    return 0;
}

static int read_config(struct arena *arena, struct container *container)
{
    const char *path = path_join(arena, container->bundle, "config.json");
    struct blob text = {0};

    NEED(path);
    int result = read_whole(arena, AT_FDCWD, path, &text);
    if (result == 0)
        result = container_parse_config(arena, text, container);
    return result < 0 ? fail_within(result, "%s", path) : 0;
}

/* The runtime has made the container's mounts below its root folder, and not yet moved there. */
static int find_root(struct arena *arena, struct container *container)
{
    const char *path = path_join(arena, container->bundle, container->rootfs);
    char real[PATH_MAX];

    NEED(path);
    if (!realpath(path, real))
        return fail_errno("cannot find its root %s", path);
    NEED(container->root = arena_printf(arena, "/proc/%d/root%s", container->pid,
                                        text_is(real, "/") ? "" : real));
    if (!S_ISDIR(type_at(container->root, "")))
        return fail(ENOENT, "its process does not see its root %s; make this a createRuntime hook",
                    real);
    return 0;
}

/* Under runsc the process is gVisor's kernel, and its arguments say how it is set up. */
int container_find_gvisor(struct arena *arena, int process, struct container *container)
{
    struct blob words = {"", 0};

    TRY(read_whole(arena, process, "cmdline", &words));
    container->own_kernel = container->own_stack = text_after(words.data, "runsc");
    for (const char *word = words.data; word < words.data + words.size; word += strlen(word) + 1) {
        if (text_has_word("--net-raw --net-raw=true", ' ', word))
            container->own_raw_sockets = true;
        if (text_has_word("--network=host --network=none", ' ', word))
            container->own_stack = false;
    }
    return 0;
}

int container_inspect(struct arena *arena, const struct hierarchy *hierarchy,
                      struct container *container, struct container_handles *handles)
{
    const char *path = arena_printf(arena, "/proc/%d", container->pid);

    NEED(path);
    SCOPED_FD process = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (process < 0)
        return fail_errno("cannot find its process %d", container->pid);
    TRY(read_config(arena, container));
    TRY(container_find_gvisor(arena, process, container));
    if (!hierarchy->mount)
        return fail(ENOTSUP, "there is no cgroup v2 hierarchy; mount one at /sys/fs/cgroup");
    TRY(open_cgroup(arena, hierarchy->mount, process, &handles->cgroup));
    TRY(compare_namespace(process, "ns/net", &container->host_network, &(uint32_t){0}));
    TRY(compare_namespace(process, "ns/mnt", &container->host_mounts, &handles->runtime_mounts));
    handles->network = openat(process, "ns/net", O_RDONLY | O_CLOEXEC);
    if (handles->network < 0)
        return fail_errno("cannot open its network namespace");
    return container->own_kernel ? 0 : find_root(arena, container);
}

void container_handles_close(struct container_handles *handles)
{
    fd_close(&handles->cgroup);
    fd_close(&handles->network);
}
