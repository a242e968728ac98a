#include "vm/guest/boot.h"

#include <glob.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "vm/guest/initramfs.h"

#define MODULE_IS_COMPRESSED 4
#define PORT_TRIES 2000
#define PORT_MICROSECONDS 10000
#define DESCRIPTORS_MAX 524288

#define CPUS "/sys/devices/system/cpu"

static int mount_new(const char *type, const char *path)
{
    if ((mkdir(path, 0755) < 0 && errno != EEXIST) ||
        mount(type, path, type, MS_NOSUID | MS_NOEXEC, text_is(type, "tmpfs") ? "mode=755" : "") <
            0)
        return fail_errno("the kernel cannot mount %s", type);
    return 0;
}

static int mount_filesystems(void)
{
    static const char *const filesystems[][2] = {{"devtmpfs", "/dev"},
                                                 {"proc", "/proc"},
                                                 {"sysfs", "/sys"},
                                                 {"cgroup2", CGROUP_ROOT},
                                                 {"tmpfs", "/run"},
                                                 {"tmpfs", GUEST_SUPPLIED},
                                                 {"tmpfs", GUEST_SUPPLIED "/dev"},
                                                 {"tmpfs", GUEST_SUPPLIED "/sys"}};

    ARRAY_EACH (one, filesystems)
        TRY(mount_new((*one)[0], (*one)[1]));
    return 0;
}

static int load_modules(void)
{
    SCOPED(globfree) glob_t found = {0};

    glob(INITRAMFS_MODULES "/*", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i];
        SCOPED_FD fd = open(path, O_RDONLY | O_CLOEXEC);

        if (syscall(SYS_finit_module, fd, "",
                    text_ends_with(path, ".ko") ? 0 : MODULE_IS_COMPRESSED) < 0)
            return fail_errno("the kernel does not load its module %s", strchr(path, '-') + 1);
    }
    return 0;
}

/* The same as the baseline's on the host, less what the sandbox mounts for itself. */
static int supply_folders(void)
{
    static const struct {
        const char *path;
        unsigned major, minor;
    } devices[] = {{"dev/null", 1, 3},   {"dev/zero", 1, 5},    {"dev/full", 1, 7},
                   {"dev/random", 1, 8}, {"dev/urandom", 1, 9}, {"dev/tty", 5, 0}};
    static const char *const links[][2] = {{"dev/fd", "/proc/self/fd"},
                                           {"dev/stdin", "/proc/self/fd/0"},
                                           {"dev/stdout", "/proc/self/fd/1"},
                                           {"dev/stderr", "/proc/self/fd/2"},
                                           {"dev/ptmx", "pts/ptmx"}};
    static const char *const folders[] = {
        "proc",   "dev/pts", "dev/shm",      "sys/devices", "sys/devices/system",
        &CPUS[1], "sys/fs",  &CGROUP_ROOT[1]};
    bool failed = chdir(GUEST_SUPPLIED) < 0;

    ARRAY_EACH (device, devices)
        failed |= mknod(device->path, S_IFCHR | 0666, makedev(device->major, device->minor)) < 0;
    ARRAY_EACH (link, links)
        failed |= symlink((*link)[1], (*link)[0]) < 0;
    ARRAY_EACH (folder, folders)
        failed |= mkdir(*folder, 0755) < 0;
    if (failed || mount(CPUS, &CPUS[1], NULL, MS_BIND, NULL) < 0 || chdir("/") < 0)
        return fail_errno("cannot make /dev and /sys");
    return 0;
}

/* The port is there some time after its driver. */
static int open_port(void)
{
    for (int try = 0; try < PORT_TRIES; try++, usleep(PORT_MICROSECONDS)) {
        SCOPED(globfree) glob_t found = {0};
        int port = glob("/dev/vport*p1", 0, NULL, &found) == 0
                       ? open(found.gl_pathv[0], O_RDWR | O_CLOEXEC)
                       : -1;

        if (port >= 0)
            return port;
    }
    return fail(ENODEV, "the kernel finds no virtio port; it needs ACPI, virtio_mmio and "
                        "virtio_console");
}

int guest_boot(struct guest *guest)
{
    const struct rlimit descriptors = {DESCRIPTORS_MAX, DESCRIPTORS_MAX};
    const struct rlimit unlimited = {RLIM_INFINITY, RLIM_INFINITY};
    struct machine *machine = &guest->machine;

    umask(0);
    if (setrlimit(RLIMIT_NOFILE, &descriptors) < 0 || setrlimit(RLIMIT_NPROC, &unlimited) < 0)
        return fail_errno("cannot raise a resource limit");
    TRY(mount_filesystems());
    TRY(load_modules());
    TRY(supply_folders());
    guest->caller = (struct caller){.privileged = true};
    TRY(machine_open(&guest->arena, &guest->caller, machine));
    TRY(machine_probe(&guest->arena, machine));
    if (!machine->host.bpf_lsm)
        return fail(ENOTSUP, "it has no BPF-LSM: %s", machine->host.no_lsm);
    if (!machine->host.controllers[CONTROLLER_MEMORY] ||
        !machine->host.controllers[CONTROLLER_PIDS])
        return fail(ENOTSUP, "the kernel lacks the memory or the pids cgroup");
    TRY(cgroup_name(&guest->arena, &machine->hierarchy, "guest", &(struct limits){0},
                    &guest->cgroup));
    TRY(cgroup_create(&guest->cgroup, NULL));
    return guest->port = open_port();
}
