#include "agent/node/inspect.h"

#include <sys/stat.h>
#include <unistd.h>

#include "agent/node/paths.h"
#include "agent/node/spec.h"
#include "base/fd.h"
#include "base/packet.h"
#include "base/path.h"
#include "base/text.h"
#include "enforce/tc.h"
#include "sandbox/container.h"

#define HOST_NETWORK HOST_PROCESS "/ns/net"

static int read_config(struct arena *arena, const json_t *request, struct sighting *sighting)
{
    struct container *container = &sighting->container;

    sighting->config = json_object_get(request, "config");
    SCOPED_FREE char *text = json_dumps(sighting->config, JSON_COMPACT);
    NEED(text);
    NEED(container->id = arena_strdup(arena, json_member(request, "id") ?: ""));
    NEED(sighting->name =
             arena_strdup(arena, spec_annotation(sighting->config, SPEC_CONTAINER_NAME) ?: ""));
    container->pid = (pid_t)json_count(request, "pid");
    container->in_pod = true;
    return container_parse_config(arena, (struct blob){text, strlen(text)}, container);
}

/* The end of the name in `path` that holds `word`; systemd spells a dash there as an underscore. */
static const char *end_of_name_with(const char *path, const char *word)
{
    for (; *path && *word; path++) {
        size_t same = 0;

        while (word[same] && (path[same] == word[same] || (path[same] == '_' && word[same] == '-')))
            same++;
        if (!word[same])
            return strchrnul(path, '/');
    }
    return NULL;
}

static int open_cgroup(struct arena *arena, const char *mount, const char *path, const char *end,
                       const char **whole, int *fd)
{
    NEED(*whole = arena_printf(arena, "%s%.*s", mount, (int)(end - path), path));
    *fd = open(*whole, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return *fd < 0 ? fail_errno("cannot open the cgroup %s", *whole) : 0;
}

/*
 * A process can choose its arguments and not its cgroup. So one in the container's own cgroup is
 * taken for what it is, and any other must be gVisor's kernel.
 */
static int find_cgroups(struct arena *arena, const char *mount, const char *uid, int process,
                        struct sighting *sighting)
{
    struct container *container = &sighting->container;
    const char *path, *word = arena_printf(arena, "pod%s", uid), *whole;

    NEED(word);
    TRY(process_field(arena, process, "cgroup", "0::", &path));
    const char *pod_end = end_of_name_with(path, word);
    if (!pod_end)
        return fail(ENOTSUP,
                    "its cgroup %s is not in its pod's; the node needs cgroup v2, and the "
                    "kubelet its default cgroupsPerQOS",
                    path);
    const char *end = end_of_name_with(pod_end, container->id);
    if (!end)
        TRY(container_find_gvisor(arena, process, container));
    if (!end && !container->own_kernel)
        return fail(ENOTSUP, "its runtime is not runc, crun or runsc, so no rule would hold");
    TRY(open_cgroup(arena, mount, path, pod_end, &sighting->pod_cgroup_path,
                    &sighting->pod_cgroup));
    return open_cgroup(arena, mount, path, end ?: pod_end, &whole, &sighting->cgroup);
}

/* The config names the pod's namespace. The container's process may have moved to another. */
static int find_network(struct arena *arena, struct sighting *sighting)
{
    struct container *container = &sighting->container;
    const char *path = spec_network_path(sighting->config) ?: HOST_NETWORK;
    struct stat own, hosts;

    NEED(sighting->network_path =
             arena_printf(arena, "%s%s", text_after(path, "/proc/") ? "" : HOST_ROOT, path));
    sighting->network = open(sighting->network_path, O_RDONLY | O_CLOEXEC);
    if (sighting->network < 0 || fstat(sighting->network, &own) < 0 ||
        stat(HOST_NETWORK, &hosts) < 0)
        return fail_errno("cannot open the pod's network namespace");
    sighting->network_id = own.st_ino;
    container->host_network = own.st_ino == hosts.st_ino;
    if (container->host_network)
        container->no_gateway = "which a pod with hostNetwork cannot have";
    else
        TRY(pod_links_survey(sighting->network, &sighting->links));
    if (!container->host_network && sighting->links.count == 0)
        container->no_gateway = "which is reached by an Ethernet link that this pod lacks";
    if (container->own_stack && (container->host_network || sighting->links.others))
        container->open_link = "the pod has another kind of link";
    return 0;
}

static int find_runtime_mounts(struct arena *arena, int process, struct sighting *sighting)
{
    const char *parent, *path;
    struct stat status;

    TRY(process_field(arena, process, "status", "PPid:\t", &parent));
    NEED(path = arena_printf(arena, "/proc/%s/ns/mnt", parent));
    if (stat(path, &status) < 0)
        return fail_errno("cannot look at its runtime");
    sighting->runtime_mounts = status.st_ino;
    return 0;
}

/* A process that has used chroot() must not choose the tree in which its rules are resolved. */
static int climb_to_top(int *fd)
{
    for (struct statx here, above;;) {
        SCOPED_FD below = fd_take(fd);

        *fd = openat(below, "..", O_PATH | O_CLOEXEC);
        if (*fd < 0 || statx(below, "", AT_EMPTY_PATH, STATX_INO | STATX_MNT_ID, &here) < 0 ||
            statx(*fd, "", AT_EMPTY_PATH, STATX_INO | STATX_MNT_ID, &above) < 0)
            return fail_errno("cannot find its root");
        if (here.stx_ino == above.stx_ino && here.stx_mnt_id == above.stx_mnt_id)
            return 0;
    }
}

/* When the hook runs, the runtime has made the container's mounts and not yet moved there. */
static int find_root(struct arena *arena, int process, const char *folder,
                     struct sighting *sighting)
{
    const char *path = arena_printf(arena, "root%s", folder ?: "");

    NEED(path);
    sighting->root = openat(process, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (sighting->root < 0)
        return fail_errno("cannot find its root");
    if (!folder)
        TRY(climb_to_top(&sighting->root));
    NEED(sighting->container.root = arena_printf(arena, "/proc/self/fd/%d", sighting->root));
    return 0;
}

int inspect(struct arena *arena, const char *cgroup_mount, const char *uid, const json_t *request,
            struct sighting *out)
{
    TRY(read_config(arena, request, out));
    const char *path = arena_printf(arena, "/proc/%d", out->container.pid);
    NEED(path);
    SCOPED_FD process = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (process < 0)
        return fail(ESRCH, "it has ended");
    TRY(find_cgroups(arena, cgroup_mount, uid, process, out));
    TRY(find_network(arena, out));
    if (out->container.own_kernel)
        return 0;
    TRY(find_runtime_mounts(arena, process, out));
    return find_root(arena, process, json_member(request, "root"), out);
}

void sighting_close(struct sighting *sighting)
{
    fd_close(&sighting->cgroup);
    fd_close(&sighting->pod_cgroup);
    fd_close(&sighting->root);
    fd_close(&sighting->network);
}

int in_host_network(int (*work)(void *context), void *context)
{
    SCOPED_FD network = open(HOST_NETWORK, O_RDONLY | O_CLOEXEC);

    return in_network(network, work, context);
}
