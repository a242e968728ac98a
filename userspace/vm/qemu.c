#include "vm/qemu.h"

#include <inttypes.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"

#define STATE_BYTES_MAX (16 << 20)

/* The memory is in its file already, so migration leaves it out. */
#define GREETING                                                                                   \
    "{'execute':'qmp_capabilities'}{'execute':'migrate-set-capabilities','arguments':{"            \
    "'capabilities':[{'capability':'x-ignore-shared','state':true}]}}"                             \
    "{'execute':'getfd','arguments':{'fdname':'state'}}"
#define MIGRATE(command) GREETING "{'execute':'" command "','arguments':{'uri':'fd:state'}}"

EMBED(shim_library, BUILD_DIR "/vm/shim.so")

struct qemu qemu_of_arguments(char *const *words)
{
    return (struct qemu){.program = words[0],
                         .memory = strtoull(words[1], NULL, 10) << 20,
                         .cpus = strtoul(words[2], NULL, 10),
                         .kvm = (int)strtol(words[3], NULL, 10),
                         .wire = -1};
}

static int pass_on(int fd)
{
    return fd >= 0 && fcntl(fd, F_SETFD, 0) < 0 ? fail_errno("cannot pass QEMU a descriptor") : 0;
}

static int open_pair(int ends[2])
{
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno("cannot make a socket pair");
    return 0;
}

/*
 * The only devices are one virtio port, and the serial port without which Linux does not boot.
 * The emulator does without what slows it most. `options` are separated by newlines.
 */
static int become_qemu(const struct qemu *qemu, int control, const char *memory,
                       const char *options)
{
    SCOPED_ARENA arena = {0};
    SCOPED_FD shim = memory_program("shim", shim_library());
    strings words = {0};

    TRY(shim);
    char *cursor = arena_printf(
        &arena,
        "%s\n-nodefaults\n-no-user-config\n-no-reboot\n-display\nnone\n"
        "-sandbox\non,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny\n"
        "-machine\nmicrovm,memory-backend=ram,pit=off,pic=off,rtc=off,pcie=off,usb=off\n"
        "-accel\n%s\n-smp\n%u\n-m\n%" PRIu64 "B\n"
        "-object\nmemory-backend-file,id=ram,size=%" PRIu64 ",%s\n"
        "-chardev\nsocket,id=control,fd=%d\n-mon\ncontrol,mode=control\n"
        "-chardev\nsocket,id=wire,fd=%d\n-device\nvirtio-serial-device,max_ports=2\n"
        "-device\nvirtserialport,chardev=wire,nr=1\n%s",
        qemu->program,
        qemu->kvm < 0 ? "tcg,thread=single,tb-size=64\n-cpu\nmax,la57=off,svm=off,erms=off,smap="
                        "off,pku=off,pks=off"
                      : "kvm\n-cpu\nhost,vmx=off,svm=off",
        qemu->cpus, qemu->memory, qemu->memory, memory, control, qemu->wire, options);
    char *variables[] = {arena_printf(&arena, "LD_PRELOAD=/proc/self/fd/%d", shim),
                         arena_printf(&arena, "KVM=%d", qemu->kvm), NULL};

    NEED(cursor && variables[0] && variables[1]);
    do
        TRY(VEC_PUSH(&arena, &words, strsep(&cursor, "\n")));
    while (words.at[words.count - 1]);
    TRY(pass_on(shim) ?: pass_on(control) ?: pass_on(qemu->wire) ?: pass_on(qemu->kvm));
    execve(qemu->program, (char **)words.at, variables);
    return fail_errno("cannot run %s", qemu->program);
}

static int send_commands(int control, const char *commands, int state)
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof(int))];
    } rights = {.header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = &(struct iovec){(char *)commands, strlen(commands)},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = sizeof(rights)};

    memcpy(CMSG_DATA(&rights.header), &state, sizeof(state));
    return sendmsg(control, &message, MSG_NOSIGNAL) < 0 ? fail_errno("cannot talk to QEMU") : 0;
}

static int become_booting(const struct qemu *qemu, const struct qemu_boot *boot, int control)
{
    SCOPED_ARENA arena = {0};
    const char *memory = arena_printf(&arena, "mem-path=/proc/self/fd/%d,share=on", boot->memory);
    const char *options = arena_printf(
        &arena,
        "-kernel\n%s\n-initrd\n/proc/self/fd/%d\n-append\n%s\n-serial\nfile:/proc/self/fd/%d",
        boot->kernel, boot->initramfs, boot->arguments, boot->console);

    NEED(memory && options);
    TRY(pass_on(boot->memory) ?: pass_on(boot->initramfs) ?: pass_on(boot->console));
    return become_qemu(qemu, control, memory, options);
}

pid_t qemu_boot(const struct qemu *qemu, struct qemu_boot *boot)
{
    int ends[2];

    TRY(open_pair(ends));
    boot->control = ends[0];
    pid_t pid = fork();
    if (pid == 0) {
        become_booting(qemu, boot, ends[1]);
        fputs(error_message(), stderr);
        _exit(1);
    }
    fd_close(&ends[1]);
    return pid < 0 ? fail_errno("cannot start QEMU") : pid;
}

static int await_migration(int control)
{
    SCOPED_FREE char *line = NULL;
    FILE *answers = fdopen(control, "r");
    int result = -EINPROGRESS;

    NEED(answers);
    for (size_t room = 0; result == -EINPROGRESS;) {
        if (getline(&line, &room, answers) < 0)
            result = fail(EIO, "QEMU ended before the guest was saved");
        else if (strstr(line, "\"error") || strstr(line, "\"failed\""))
            result = fail(EIO, "QEMU cannot save the guest: %s", line);
        else if (strstr(line, "\"completed\""))
            result = 0;
        else if (strstr(line, "\"return\""))
            dprintf(control, "{'execute':'query-migrate'}");
    }
    fclose(answers);
    return result;
}

int qemu_save(const struct qemu *qemu, const struct qemu_boot *boot)
{
    SCOPED_ARENA arena = {0};
    struct blob state;
    int ends[2];

    TRY(open_pair(ends));
    SCOPED_FD ours = ends[0];
    int result = send_commands(boot->control, MIGRATE("migrate"), ends[1]);
    close(ends[1]);
    TRY(result);
    TRY(fd_read_all(&arena, ours, STATE_BYTES_MAX, &state));
    TRY(await_migration(boot->control));
    if (lseek(boot->memory, (off_t)qemu->memory, SEEK_SET) < 0)
        return fail_errno("cannot write the guest's state");
    return fd_write_all(boot->memory, state.data, state.size);
}

/* The state and the commands wait in their sockets, so nobody has to stay and talk to QEMU. */
int qemu_restore(const struct qemu *qemu, const char *path)
{
    SCOPED_ARENA arena = {0};
    SCOPED_FD saved = open(path, O_RDONLY | O_CLOEXEC);
    const char *memory = arena_printf(&arena, "mem-path=%s,share=off", path);
    int control[2], stream[2];
    struct blob state;

    NEED(memory);
    if (saved < 0 || lseek(saved, (off_t)qemu->memory, SEEK_SET) < 0)
        return fail_errno("cannot read the saved guest");
    TRY(fd_read_all(&arena, saved, STATE_BYTES_MAX, &state));
    TRY(open_pair(control));
    TRY(open_pair(stream));
    setsockopt(stream[0], SOL_SOCKET, SO_SNDBUF, &(int){STATE_BYTES_MAX}, sizeof(int));
    if (send(stream[0], state.data, state.size, MSG_DONTWAIT) != (ssize_t)state.size)
        return fail(EFBIG, "the saved guest's state does not fit in a socket");
    TRY(send_commands(control[0], MIGRATE("migrate-incoming"), stream[1]));
    /* QEMU would drop the commands of a client that has left. */
    TRY(pass_on(control[0]));
    return become_qemu(qemu, control[1], memory, "-serial\nnull\n-incoming\ndefer");
}
