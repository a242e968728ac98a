#include "node/inspect.h"

#include <linux/capability.h>
#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "container/bind.h"
#include "enforce/tc.h"
#include "ipc/message.h"
#include "node/paths.h"
#include "node/spec.h"

#define HOST_NETWORK HOST_PROCESS "/ns/net"

static int read_config(struct arena *arena, const json_t *request, struct container_info *info)
{
    struct container *container = &info->container;

    info->config = json_object_get(request, "config");
    info->rootfs = json_member(request, "root");
    SCOPED_FREE char *text = json_dumps(info->config, JSON_COMPACT);
    NEED(text);
    NEED(container->id = arena_strdup(arena, json_member(request, "id") ?: ""));
    NEED(info->name =
             arena_strdup(arena, spec_annotation(info->config, SPEC_CONTAINER_NAME) ?: ""));
    container->pid = (pid_t)json_count(request, "pid");
    container->in_pod = true;
    int result = container_parse_config(arena, (struct blob){text, strlen(text)}, container);
    if (result == 0 || info->rootfs)
        return result;
    container->capabilities = 1ULL << CAP_NET_RAW;
    NEED(info->unread = arena_printf(arena, "its config.json: %s", error_message()));
    return 0;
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

static int open_cgroup(const char *path, int *fd)
{
    *fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return *fd < 0 ? fail_errno("cannot open the cgroup %s", path) : 0;
}

static int is_populated(int cgroup)
{
    char events[128];

    TRY(file_read(cgroup, "cgroup.events", events, sizeof(events)));
    return strstr(events, "populated 1") != NULL;
}

/* With nothing in the container's own cgroup, its process must be gVisor's kernel, in the pod's. */
static int find_gvisor(struct arena *arena, const char *pod_name, struct container_info *info)
{
    const char *path, *state;

    if (process_field(arena, info->process, "status", "State:\t", &state) < 0 ||
        strchr("ZX", *state) || process_field(arena, info->process, "cgroup", "0::", &path) < 0)
        return fail(ESRCH, "it has ended");
    TRY(container_find_gvisor(arena, info->process, &info->container));
    if (!info->container.own_kernel || !end_of_name_with(path, pod_name))
        return fail(ENOTSUP, "its runtime is not runc, crun or runsc, so no rule would hold");
    fd_close(&info->cgroup);
    return open_cgroup(info->pod_cgroup_path, &info->cgroup);
}

/* The config names the cgroup, since a process can move below its own to where no path leads. */
static int find_cgroups(struct arena *arena, const char *mount, const char *uid,
                        struct container_info *info)
{
    const char *path, *pod_name = arena_printf(arena, "pod%s", uid);

    NEED(pod_name);
    TRY(spec_cgroup(arena, info->config, &path));
    NEED(path = arena_printf(arena, "%s%s", mount, path));
    const char *pod_end = end_of_name_with(path, pod_name);
    if (!pod_end)
        return fail(ENOTSUP,
                    "its cgroup %s is not in its pod's; the node needs cgroup v2, and the "
                    "kubelet its default cgroupsPerQOS",
                    path);
    NEED(info->pod_cgroup_path = arena_strndup(arena, path, pod_end - path));
    TRY(open_cgroup(info->pod_cgroup_path, &info->pod_cgroup));
    int populated = open_cgroup(path, &info->cgroup) ?: is_populated(info->cgroup);
    if (populated == 0 || populated == -ENOENT || populated == -ENODEV)
        return find_gvisor(arena, pod_name, info);
    return populated < 0 ? populated : 0;
}

static bool is_hosts(int namespace, const char *hosts_path)
{
    struct stat own, hosts;

    return fstat(namespace, &own) == 0 && stat(hosts_path, &hosts) == 0 &&
           own.st_ino == hosts.st_ino;
}

/*
 * A pod can make namespaces of its own, and arrange them to mislead. It needs a new user namespace
 * for that, which then owns them, and lies deeper than the one that the runtime gave it.
 */
static bool was_made_by_runtime(int namespace, const json_t *config)
{
    SCOPED_FD owner = ioctl(namespace, NS_GET_USERNS);
    SCOPED_FD above = spec_has_user_namespace(config) ? ioctl(owner, NS_GET_PARENT) : -1;

    return is_hosts(owner, HOST_PROCESS "/ns/user") || is_hosts(above, HOST_PROCESS "/ns/user");
}

/* The config names the pod's namespace. The container's process may have moved to another. */
static int find_network(struct arena *arena, struct container_info *info)
{
    struct container *container = &info->container;
    const char *path = spec_network_path(info->config) ?: HOST_NETWORK;
    struct stat own;

    NEED(info->network_path =
             arena_printf(arena, "%s%s", text_after(path, "/proc/") ? "" : HOST_ROOT, path));
    info->network = open(info->network_path, O_RDONLY | O_CLOEXEC);
    if (info->network < 0 || fstat(info->network, &own) < 0)
        return fail_errno("cannot open the pod's network namespace");
    if (!was_made_by_runtime(info->network, info->config))
        return fail(EPERM, "the pod's first process has left the pod's network namespace");
    container->host_network = is_hosts(info->network, HOST_NETWORK);
    if (container->host_network)
        container->no_gateway = "which a pod with hostNetwork cannot have";
    else
        TRY(pod_links_survey(info->network, &info->links));
    info->network_id = own.st_ino;
    if (!container->host_network && info->links.count == 0)
        container->no_gateway = "which is reached by an Ethernet link that this pod lacks";
    if (container->own_stack && (container->host_network || info->links.others))
        container->open_link = "the pod has another kind of link";
    return 0;
}

/* The cgroup programs need no namespace. It may be the host's, so its loopback needs a rule too. */
static int do_without_network(struct arena *arena, struct container_info *info)
{
    fd_close(&info->network);
    info->container.host_network = true;
    NEED(info->container.no_gateway =
             arena_printf(arena, "which is out of reach (%s)", error_message()));
    return 0;
}

/* A runtime that cannot be seen is taken to work in the host's mounts, as it mostly does. */
static void find_runtime_mounts(struct arena *arena, struct container_info *info)
{
    const char *parent = "1";
    struct stat status = {0};

    process_field(arena, info->process, "status", "PPid:\t", &parent);
    if (stat(arena_printf(arena, "/proc/%s/ns/mnt", parent) ?: "", &status) < 0)
        stat(HOST_PROCESS "/ns/mnt", &status);
    info->runtime_mounts = status.st_ino;
}

int inspect(struct arena *arena, const char *cgroup_mount, const char *uid, const json_t *request,
            struct container_info *out)
{
    TRY(read_config(arena, request, out));
    const char *path = arena_printf(arena, "/proc/%d", out->container.pid);
    NEED(path);
    out->process = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    TRY(find_cgroups(arena, cgroup_mount, uid, out));
    find_runtime_mounts(arena, out);
    int result = find_network(arena, out);
    if (result == 0 || out->rootfs || out->container.own_kernel)
        return result;
    return do_without_network(arena, out);
}

/* A first thread that has exited shows no namespaces, while the process's others run on. */
static int open_mounts(int process)
{
    SCOPED_DIR *threads = dir_open(process, "task");

    for (const struct dirent *entry; threads && (entry = dir_next(threads));) {
        SCOPED_FD thread = openat(dirfd(threads), entry->d_name, O_PATH | O_CLOEXEC);
        int namespace = openat(thread, "ns/mnt", O_RDONLY | O_CLOEXEC);

        if (namespace >= 0)
            return namespace;
    }
    return fail(ENOENT, "no thread of its first process shows its mounts");
}

/* Entering leads to the top of the tree, so a process that has used chroot() gains nothing. */
int container_info_enter_mounts(struct container_info *info)
{
    if (info->unread)
        return fail(EINVAL, "%s", info->unread);
    SCOPED_FD namespace = open_mounts(info->process);
    TRY(namespace);
    if (!was_made_by_runtime(namespace, info->config))
        return fail(EPERM, "its first process has moved to mounts of its own making");
    if (setns(namespace, CLONE_NEWNS) < 0)
        return fail_errno("cannot enter its mounts");
    /* When the hook runs, the runtime has made the container's mounts and not yet moved there. */
    info->container.root = info->rootfs ?: "";
    if (info->rootfs && access(info->rootfs, F_OK) < 0)
        return fail_errno("cannot find its root");
    return 0;
}

void container_info_close(struct container_info *info)
{
    fd_close(&info->cgroup);
    fd_close(&info->pod_cgroup);
    fd_close(&info->process);
    fd_close(&info->network);
}

int in_host_network(int (*work)(void *context), void *context)
{
    SCOPED_FD network = open(HOST_NETWORK, O_RDONLY | O_CLOEXEC);

    return in_network(network, work, context);
}
