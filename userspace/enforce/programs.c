#include "enforce/programs.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <limits.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/shortage.h"
#include "base/text.h"
#include "bpf_version.h"

#define LINK_PREFIX "lsm_"
#define NO_LSM_NOTE "no_lsm"
#define ATTACHED_MAX 64 /* the kernel's limit for one cgroup and type */

EMBED(net_object, BUILD_DIR "/bpf/net.bpf.o")
EMBED(container_object, BUILD_DIR "/bpf/container.bpf.o")
EMBED(pod_object, BUILD_DIR "/bpf/pod.bpf.o")
EMBED(link_object, BUILD_DIR "/bpf/link.bpf.o")
EMBED(lsm_object, BUILD_DIR "/bpf/lsm.bpf.o")
EMBED(lsm_casting_object, BUILD_DIR "/bpf/lsm_casting.bpf.o")

static const char *const map_names[MAP_COUNT] = {"bindings", "owners", "tables",
                                                 "rings",    "lost",   "epoch"};

static const struct {
    const char *name;
    enum bpf_attach_type type;
    bool container;
} net_programs[NET_PROGRAMS] = {
    {"egress", BPF_CGROUP_INET_EGRESS, false},
    {"connect4", BPF_CGROUP_INET4_CONNECT, false},
    {"connect6", BPF_CGROUP_INET6_CONNECT, false},
    {"sendmsg4", BPF_CGROUP_UDP4_SENDMSG, false},
    {"sendmsg6", BPF_CGROUP_UDP6_SENDMSG, false},
    {"ct_egress", BPF_CGROUP_INET_EGRESS, true},
    {"ct_ingress", BPF_CGROUP_INET_INGRESS, true},
    {"ct_connect4", BPF_CGROUP_INET4_CONNECT, true},
    {"ct_connect6", BPF_CGROUP_INET6_CONNECT, true},
    {"ct_sendmsg4", BPF_CGROUP_UDP4_SENDMSG, true},
    {"ct_sendmsg6", BPF_CGROUP_UDP6_SENDMSG, true},
    {"ct_socket", BPF_CGROUP_INET_SOCK_CREATE, true},
};

static const char *const tc_names[TC_COUNT] = {"guard",         "seal_veth", "mark_loopback",
                                               "seal_loopback", "ct_guard",  "ct_hear",
                                               "pod_leave",     "pod_arrive"};

const char *programs_version(void)
{
    return BPF_VERSION;
}

static void close_object(struct bpf_object **object)
{
    bpf_object__close(*object);
}

static void close_btf(struct btf **btf)
{
    btf__free(*btf);
}

static struct bpf_object *open_object(struct blob image, const char *folder)
{
    LIBBPF_OPTS(bpf_object_open_opts, options, .pin_root_path = folder, .object_name = "bailey");

    /* The verifier's log is long, and only of use to someone working on the programs. */
    if (!getenv("BAILEY_BPF_LOG"))
        libbpf_set_print(NULL);
    return bpf_object__open_mem(image.data, image.size, &options);
}

static const char *pin_path(char path[PATH_MAX], const char *folder, const char *prefix,
                            const char *name)
{
    snprintf(path, PATH_MAX, "%s/%s%s", folder, prefix, name);
    return path;
}

static int load_and_pin(struct blob image, const char *kind, const char *folder)
{
    SCOPED(close_object) struct bpf_object *object = open_object(image, folder);

    if (!object || bpf_object__load(object) < 0)
        return fail_errno("the kernel does not load %s programs", kind);
    if (bpf_object__pin_programs(object, folder) < 0)
        return fail_errno("cannot pin programs in %s", folder);
    return 0;
}

int programs_load_net(const char *folder)
{
    TRY(load_and_pin(net_object(), "cgroup", folder));
    TRY(load_and_pin(container_object(), "cgroup", folder));
    TRY(load_and_pin(pod_object(), "tc", folder));
    return load_and_pin(link_object(), "tc", folder);
}

/* The number of arguments that this kernel gives a hook, or -1 if it has no such hook. */
static int count_arguments(const struct btf *kernel, const char *hook)
{
    char name[64];

    snprintf(name, sizeof(name), "bpf_lsm_%s", hook);
    int id = btf__find_by_name_kind(kernel, name, BTF_KIND_FUNC);
    return id < 0 ? -1 : btf_vlen(btf__type_by_id(kernel, btf__type_by_id(kernel, id)->type));
}

static int fit_to_kernel(struct bpf_object *object, const struct btf *kernel)
{
    /*
     * Before these existed, access lists went through the hooks for extended attributes, and
     * 32-bit ioctls and every change of an inode's flags through file_ioctl.
     */
    static const char *const optional[] = {"inode_set_acl", "inode_remove_acl", "file_ioctl_compat",
                                           "inode_file_setattr"};

    if (count_arguments(kernel, "path_rename") < 0)
        return fail(ENOTSUP, "the kernel lacks CONFIG_BPF_LSM or CONFIG_SECURITY_PATH");
    ARRAY_EACH (hook, optional)
        bpf_program__set_autoload(bpf_object__find_program_by_name(object, *hook),
                                  count_arguments(kernel, *hook) >= 0);

    uint32_t dentry_argument = count_arguments(kernel, "inode_setattr") - 2;
    if (bpf_map__set_initial_value(bpf_object__find_map_by_name(object, "bailey.rodata"),
                                   &dentry_argument, sizeof(dentry_argument)) < 0)
        return fail_errno("cannot fit the LSM programs to this kernel");
    return 0;
}

static int attach_and_pin(struct bpf_program *program, const char *folder)
{
    const char *name = bpf_program__name(program);
    struct bpf_link *link = bpf_program__attach(program);
    char path[PATH_MAX];
    int result = 0;

    if (!link || bpf_link__pin(link, pin_path(path, folder, LINK_PREFIX, name)) < 0)
        result = fail_errno("cannot attach the LSM program %s", name);
    bpf_link__destroy(link);
    return result;
}

int programs_load_lsm(const char *folder)
{
    SCOPED(close_btf) struct btf *kernel = btf__load_vmlinux_btf();
    struct bpf_program *program = NULL;

    if (!kernel && is_shortage(errno))
        return fail_errno("cannot read the kernel's types");
    if (!kernel)
        return fail(ENOTSUP, "the kernel does not describe its types (CONFIG_DEBUG_INFO_BTF)");
    bool casts = btf__find_by_name_kind(kernel, "bpf_rdonly_cast", BTF_KIND_FUNC) > 0;
    SCOPED(close_object)
    struct bpf_object *object = open_object(casts ? lsm_casting_object() : lsm_object(), folder);
    if (!object)
        return fail_errno("cannot read the built-in LSM programs");
    TRY(fit_to_kernel(object, kernel));
    if (bpf_object__load(object) < 0)
        return fail_errno("the kernel refuses LSM programs");
    while ((program = bpf_object__next_program(object, program)))
        if (bpf_program__autoload(program))
            TRY(attach_and_pin(program, folder));
    return 0;
}

int programs_drop_lsm(const char *folder, const char *reason)
{
    SCOPED_DIR *dir = dir_open(AT_FDCWD, folder);

    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        if (text_after(entry->d_name, LINK_PREFIX) && unlinkat(dirfd(dir), entry->d_name, 0) < 0)
            return fail_errno("cannot unpin %s/%s", folder, entry->d_name);
    /* A symlink is the only kind of file in a bpffs that can hold text. */
    if (!dir || symlinkat(reason, dirfd(dir), NO_LSM_NOTE) < 0)
        return fail_errno("cannot write in %s", folder);
    return 0;
}

void programs_init(struct programs *programs)
{
    *programs = (struct programs){0};
    memset(programs->tc, -1, sizeof(programs->tc));
    memset(programs->maps, -1, sizeof(programs->maps));
    memset(programs->net, -1, sizeof(programs->net));
}

static int open_pin(const char *folder, const char *name, int *fd)
{
    char path[PATH_MAX];

    *fd = bpf_obj_get(pin_path(path, folder, "", name));
    return *fd < 0 ? fail_errno("cannot open %s", path) : 0;
}

static int open_links(const char *folder, struct programs *programs)
{
    SCOPED_DIR *dir = dir_open(AT_FDCWD, folder);

    if (!dir)
        return fail_errno("cannot list %s", folder);
    if (readlinkat(dirfd(dir), NO_LSM_NOTE, programs->no_lsm, sizeof(programs->no_lsm) - 1) > 0)
        return 0;
    for (const struct dirent *entry; (entry = dir_next(dir));)
        if (text_after(entry->d_name, LINK_PREFIX) && programs->link_count < LINKS_MAX)
            TRY(open_pin(folder, entry->d_name, &programs->links[programs->link_count++]));
    return 0;
}

static int open_pins(const char *folder, bool all, struct programs *out)
{
    SCOPED(programs_close) struct programs programs;

    programs_init(&programs);
    for (int map = 0; map < (all ? MAP_COUNT : MAP_OWNERS + 1); map++)
        TRY(open_pin(folder, map_names[map], &programs.maps[map]));
    for (int index = 0; all && index < NET_PROGRAMS; index++)
        TRY(open_pin(folder, net_programs[index].name, &programs.net[index]));
    for (int index = 0; all && index < TC_COUNT; index++)
        TRY(open_pin(folder, tc_names[index], &programs.tc[index]));
    if (all)
        TRY(open_links(folder, &programs));
    *out = programs;
    programs_init(&programs);
    return 0;
}

int programs_open(const char *folder, struct programs *out)
{
    return open_pins(folder, true, out);
}

int programs_open_bindings(const char *folder, struct programs *out)
{
    return open_pins(folder, false, out);
}

void programs_close(struct programs *programs)
{
    ARRAY_EACH (fd, programs->maps)
        fd_close(fd);
    ARRAY_EACH (fd, programs->net)
        fd_close(fd);
    ARRAY_EACH (fd, programs->tc)
        fd_close(fd);
    while (programs->link_count)
        fd_close(&programs->links[--programs->link_count]);
}

int programs_attach_net(const struct programs *programs, int cgroup, bool container)
{
    for (int index = 0; index < NET_PROGRAMS; index++)
        if (net_programs[index].container == container &&
            bpf_prog_attach(programs->net[index], cgroup, net_programs[index].type,
                            BPF_F_ALLOW_MULTI) < 0)
            return fail_errno("cannot attach the %s program", net_programs[index].name);
    return 0;
}

static struct bpf_prog_info describe(int program)
{
    struct bpf_prog_info info = {0};

    bpf_obj_get_info_by_fd(program, &info, &(uint32_t){sizeof(info)});
    return info;
}

/* Finds other releases' copies of a program by its name, which is the same in every release. */
static int replace_one(int own, int cgroup, const char *name, enum bpf_attach_type type)
{
    uint32_t ids[ATTACHED_MAX], count = COUNT(ids), own_id = describe(own).id;
    bool there = own < 0;

    if (bpf_prog_query(cgroup, type, 0, &(uint32_t){0}, ids, &count) < 0)
        return fail_errno("cannot list the cgroup's programs");
    for (uint32_t i = 0; i < count; i++)
        there |= ids[i] == own_id;
    if (!there && bpf_prog_attach(own, cgroup, type, BPF_F_ALLOW_MULTI) < 0)
        return fail_errno("cannot attach the %s program", name);
    for (uint32_t i = 0; i < count; i++) {
        SCOPED_FD other = ids[i] == own_id ? -1 : bpf_prog_get_fd_by_id(ids[i]);
        struct bpf_prog_info info = describe(other);

        if (text_is(info.name, name) && bpf_prog_detach2(other, cgroup, type) < 0)
            return fail_errno("cannot detach the %s program", name);
    }
    return 0;
}

int programs_replace_net(const struct programs *programs, int cgroup)
{
    for (int index = 0; index < NET_PROGRAMS; index++)
        if (net_programs[index].container)
            TRY(replace_one(programs ? programs->net[index] : -1, cgroup, net_programs[index].name,
                            net_programs[index].type));
    return 0;
}
