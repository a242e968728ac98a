/*
 * bailey-vm, which vm/terms.h describes. As "serve" it is process 1 of a native sandbox, and as
 * confined as a command there. When the monitor or the file server ends, so does it, and with it
 * the sandbox.
 */
#include <signal.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/limit.h"
#include "base/text.h"
#include "vm/files/server.h"
#include "vm/host/relay.h"
#include "vm/qemu.h"
#include "vm/terms.h"

#define LOG_SHOWN 600
#define END_MILLISECONDS 1000

static int number(const char *word)
{
    return (int)strtol(word, NULL, 10);
}

static int start_file_server(struct relay_ends *ends, int log, int proc, char *const *settled)
{
    int requests[2], notices[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, requests) < 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET, 0, notices) < 0)
        return fail_errno("cannot make a socket pair");
    pid_t pid = fork();
    if (pid == 0) {
        const int others[] = {ends->channel, ends->wire,  ends->packets,
                              log,           requests[0], notices[0]};

        ARRAY_EACH (fd, others)
            close(*fd);
        prctl(PR_SET_NAME, "bailey-fuse");
        _exit(file_server_run(requests[1], notices[1], proc, settled) < 0);
    }
    if (pid < 0)
        return fail_errno("cannot start the file server");
    close(proc);
    close(requests[1]);
    close(notices[1]);
    ends->files = requests[0];
    ends->notices = notices[0];
    return 0;
}

static int explain_monitor(int log)
{
    char text[LOG_SHOWN + 1] = "";

    poll(&(struct pollfd){log, POLLIN, 0}, 1, END_MILLISECONDS);
    for (ssize_t length = read(log, text, LOG_SHOWN); length > 0 && text[--length] == '\n';)
        text[length] = '\0';
    for (char *at = text; (at = strchr(at, '\n'));)
        *at = ' ';
    return fail(EPIPE, "the sandbox's virtual machine ended%s%s", *text ? ": " : "", text);
}

static int serve(char *const *words)
{
    struct relay_ends ends = {CHANNEL_FD, number(words[0]), .packets = number(words[1])};
    int log = number(words[2]), result = 0;
    struct vm_relay relay;

    signal(SIGPIPE, SIG_IGN);
    descriptor_limit_raise();
    prctl(PR_SET_NAME, "bailey-relay");
    if (prctl(PR_SET_DUMPABLE, 0) < 0)
        return fail_errno("the relay cannot set itself up");
    TRY(start_file_server(&ends, log, number(words[3]), words + 4));
    TRY(vm_relay_open(&relay, ends));
    while (result == 0)
        result = vm_relay_step(&relay, -1);
    /* The guest's own last words may say more. A frame that has gone in part cannot be followed. */
    if (TAILQ_FIRST(&relay.mux.streams)->queued)
        _exit(1);
    if (result == -EPIPE && poll(&(struct pollfd){.fd = CHANNEL_FD}, 1, 0) == 0)
        return explain_monitor(log);
    return result;
}

int main(int argc, char **argv)
{
    if (argc == 7 && text_is(argv[1], "monitor")) {
        struct qemu qemu = qemu_of_arguments(argv + 2);

        qemu.wire = number(argv[6]);
        qemu_restore(&qemu, VM_SAVED);
        fputs(error_message(), stderr);
    } else if (argc >= 6 && text_is(argv[1], "serve")) {
        serve(argv + 2);
        struct frame failure = frame_of_text(FRAME_FAILED, EPIPE, error_message());
        channel_send(CHANNEL_FD, &failure);
    } else {
        say(VM_PROGRAM " is run by bailey");
    }
    return 1;
}
