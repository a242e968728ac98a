#include "vm/guest/save.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "vm/guest/initramfs.h"
#include "vm/terms.h"

#define BOOT_SECONDS 180
#define CONSOLE_BYTES_MAX (1 << 20)
#define CALIBRATION_MICROSECONDS 100000

/* A fault ends QEMU. Nothing is gained by the self-tests, or by stalls that are the host's doing. A
 * program may reserve more than the small machine has, as it could on the host.
 */
#define KERNEL_ARGUMENTS                                                                           \
    "console=ttyS0 panic=-1 oops=panic reboot=t lsm=landlock,bpf audit=0 nowatchdog "              \
    "cryptomgr.notests no_timer_check rcupdate.rcu_cpu_stall_suppress=1 "                          \
    "transparent_hugepage=never psi=0 noautogroup cgroup_disable=io,hugetlb,rdma,misc "            \
    "sysctl.vm.overcommit_memory=1"

/*
 * An emulator is no boundary to harden a kernel behind, and each of these costs much there. It
 * translates code anew at each new address, which would take most of a short program's time.
 */
#define EMULATED_ARGUMENTS                                                                         \
    " tsc=reliable mitigations=off norandmaps init_on_alloc=0 hardened_usercopy=off "              \
    "randomize_kstack_offset=off cgroup.memory=nokmem,nosocket"

static uint64_t read_tsc(void)
{
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    return 0;
#endif
}

/* An emulated guest reads the host's counter, and has no clock steady enough to measure it by. */
static uint64_t tsc_kilohertz(void)
{
    uint64_t start = clock_microseconds(), ticks = read_tsc();

    usleep(CALIBRATION_MICROSECONDS);
    ticks = read_tsc() - ticks;
    return ticks * 1000 / (clock_microseconds() - start);
}

static const char *kernel_arguments(struct arena *arena, const struct qemu *qemu)
{
    if (qemu->kvm >= 0)
        return KERNEL_ARGUMENTS " -- guest";
    return arena_printf(arena,
                        KERNEL_ARGUMENTS EMULATED_ARGUMENTS " tsc_early_khz=%" PRIu64 " -- guest",
                        tsc_kilohertz());
}

static int explain(struct arena *arena, int console, const char *what)
{
    static const char *const signs[] = {"bailey: ", "Kernel panic - "};
    struct blob text;

    TRY(fd_read_all(arena, console, CONSOLE_BYTES_MAX, &text));
    ARRAY_EACH (sign, signs) {
        const char *line = strstr(text.data, *sign);

        if (line && (line += strlen(*sign)))
            return fail(EIO, "%s: %.*s", what, (int)strcspn(line, "\r\n"), line);
    }
    const char *last = "";
    for (const char *at = text.data; *(at += strspn(at, "\r\n")); at += strcspn(at, "\r\n"))
        last = at;
    return fail(EIO, "%s%s%.*s", what, *last ? "; its last words were: " : "",
                (int)strcspn(last, "\r\n"), last);
}

static int await_guest(struct arena *arena, int wire, int console)
{
    SCOPED(frame_release) struct frame frame = {0};

    if (poll(&(struct pollfd){wire, POLLIN, 0}, 1, BOOT_SECONDS * 1000) <= 0)
        return explain(arena, console, "the guest did not boot within three minutes");
    if (channel_receive(wire, &frame) < 0 || frame.type != FRAME_READY)
        return explain(arena, console, "the guest did not boot");
    return 0;
}

/* This is process 1 of its namespace, so QEMU and the descriptors go when it does. */
int guest_save(struct qemu qemu, int saved)
{
    SCOPED_ARENA arena = {0};
    struct qemu_boot boot = {.kernel = VM_KERNEL,
                             .arguments = kernel_arguments(&arena, &qemu),
                             .console = memfd_create("console", MFD_CLOEXEC),
                             .memory = saved};
    int ends[2];

    NEED(boot.arguments);
    if (boot.console < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno("cannot make the guest's ports");
    if (ftruncate(saved, (off_t)qemu.memory) < 0)
        return fail_errno("cannot make room for the guest's memory");
    TRY(boot.initramfs = initramfs_build());
    qemu.wire = ends[1];
    TRY(qemu_boot(&qemu, &boot));
    close(ends[1]);
    TRY(await_guest(&arena, ends[0], boot.console));
    return qemu_save(&qemu, &boot);
}
