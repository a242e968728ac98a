#include "cli/command_streams.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/exit_codes.h"
#include "base/fd.h"
#include "base/text.h"
#include "cli/signals.h"
#include "supervisor/terminal.h"

#define DENIALS_SHOWN 8
#define LEAVE_KEY CTRL(']')

struct command_streams {
    struct client *client;
    struct command_call call;
    struct terminal terminal;
    int input, signals;
    bool has_sent_input;
    int status; /* -1 until it is known */
};

/* The agent has escaped the denials' texts. */
int command_summarise(const char *program, const Bailey__V1__Result *result)
{
    uint64_t shown = 0;

    if (text_is(result->outcome, "not-found"))
        say("%s: not found", program);
    else if (text_is(result->outcome, "not-permitted"))
        say("%s: may not run", program);
    else if (text_is(result->outcome, "timeout"))
        say("timed out");
    else if (text_is(result->outcome, "out-of-memory"))
        say("out of memory: a process was killed at the sandbox's limit");
    for (size_t i = 0; i < result->n_denials && i < DENIALS_SHOWN; i++) {
        const Bailey__V1__Event *denial = result->denials[i];

        fprintf(stderr, "bailey: %s %s %s (%s)%s%s\n",
                text_is(denial->verdict, "deny") ? "denied" : "would deny",
                *denial->operation ? denial->operation : denial->kind, denial->target, denial->rule,
                *denial->remedy ? "; remedy: " : "", denial->remedy);
        shown += denial->count;
    }
    if (result->denial_count > shown)
        say("and %zu more denials; bailey events lists them",
            (size_t)(result->denial_count - shown));
    return result->exit_code & 0xff;
}

json_t *command_terminal_size(void)
{
    struct winsize size = {0};

    for (int fd = 0; fd < 3 && ioctl(fd, TIOCGWINSZ, &size) < 0; fd++)
        continue;
    return json_pack("{si si}", "rows", size.ws_row, "columns", size.ws_col);
}

/* Takes over `members`. */
static int send_input(struct command_streams *streams, json_t *members)
{
    json_auto_t *owned = members;
    SCOPED_ARENA arena = {0};
    const ProtobufCMessage *message =
        owned ? message_from_json(&arena, DESCRIPTOR(exec_input), owned) : NULL;

    NEED(message);
    return client_send(streams->client, message);
}

static int refresh_terminal(struct command_streams *streams)
{
    if (!terminal_refresh(&streams->terminal, &(struct winsize){0}))
        return 0;
    return send_input(streams, json_pack("{so}", "resize", command_terminal_size()));
}

static int pass_signal(struct command_streams *streams)
{
    struct signalfd_siginfo info;

    if (read(streams->signals, &info, sizeof(info)) != sizeof(info))
        return 0;
    int number = (int)info.ssi_signo;
    if (number == SIGTSTP) {
        terminal_restore(&streams->terminal);
        raise(SIGSTOP);
    }
    if (number == SIGTSTP || number == SIGCONT || number == SIGWINCH)
        return refresh_terminal(streams);
    /* It would wait behind input that the command is not reading. Hanging up ends an Exec. */
    if (streams->call.is_detached ||
        (client_queued(streams->client) > 0 && number != SIGUSR1 && number != SIGUSR2)) {
        streams->status = EXIT_SIGNAL + number;
        return 0;
    }
    return send_input(streams, json_pack("{si}", "signal", number));
}

/* A caller with no input at all, such as a script that reads a server's log, closes nothing. */
static int pass_input(struct command_streams *streams)
{
    Bailey__V1__ExecInput input = BAILEY__V1__EXEC_INPUT__INIT;
    uint8_t buffer[API_CHUNK_SIZE];
    ssize_t got = read(streams->input, buffer, sizeof(buffer));

    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    if (got < 0 && errno != EBADF)
        return fail_errno("cannot read standard input");
    const uint8_t *leave = got > 0 && streams->call.is_detached && streams->terminal.raw
                               ? memchr(buffer, LEAVE_KEY, got)
                               : NULL;
    if (leave)
        streams->status = 0;
    if (got <= 0)
        streams->input = -1;
    streams->has_sent_input |= got > 0;
    input.stdin = (ProtobufCBinaryData){leave ? leave - buffer : got > 0 ? got : 0, buffer};
    input.close_stdin = got <= 0 && (streams->has_sent_input || !streams->call.is_detached);
    return client_send(streams->client, &input.base);
}

static int pass_output(struct command_streams *streams)
{
    ProtobufCMessage *message;
    int result = 0;

    while (streams->status < 0 && (result = client_receive(streams->client, false, &message)) > 0) {
        const Bailey__V1__ExecOutput *output = (Bailey__V1__ExecOutput *)message;

        TRY(fd_write_all(STDOUT_FILENO, output->stdout.data, output->stdout.len));
        TRY(fd_write_all(STDERR_FILENO, output->stderr.data, output->stderr.len));
        if (output->dropped || output->result)
            terminal_restore(&streams->terminal);
        if (output->dropped)
            say("%zu bytes of its output had left the buffer before they were read",
                (size_t)output->dropped);
        if (output->result)
            streams->status = command_summarise(streams->call.program, output->result);
    }
    if (streams->status >= 0 || !streams->client->closed)
        return streams->status >= 0 || result == -EAGAIN ? 0 : result;
    streams->status = 0;
    return result < 0 || streams->call.recent_only ? result
                                                   : fail(EPROTO, "the agent gave no result");
}

static int exchange(struct command_streams *streams)
{
    TRY(client_exchange(streams->client, false));
    return pass_output(streams);
}

static void command_streams_close(struct command_streams *streams)
{
    terminal_restore(&streams->terminal);
    fd_close(&streams->signals);
}

int command_streams_join(struct client *client, struct command_call call, json_t *first)
{
    SCOPED(command_streams_close)
    struct command_streams streams = {.client = client,
                                      .call = call,
                                      .terminal.outer = -1,
                                      .input = call.recent_only ? -1 : STDIN_FILENO,
                                      .signals = -1,
                                      .status = -1};
    bool is_interactive = call.has_terminal && isatty(streams.input);
    json_auto_t *request = first;

    TRY(client_begin(client, call.method));
    TRY(send_input(&streams, json_incref(request)));
    if (call.recent_only)
        client_end_input(client);
    TRY(exchange(&streams));
    TRY(streams.signals = signals_pass_on(is_interactive));
    if (is_interactive) {
        /* The terminal must be put back even if nobody reads the output any more. */
        signal(SIGPIPE, SIG_IGN);
        TRY(terminal_open(&streams.terminal, STDIN_FILENO, true) ?: refresh_terminal(&streams));
    }
    while (streams.status < 0) {
        struct pollfd sources[] = {
            {.fd = client->fd, .events = client_events(client)},
            {.fd = client_queued(client) ? -1 : streams.input, .events = POLLIN},
            {.fd = streams.signals, .events = POLLIN},
        };

        if (poll(sources, COUNT(sources), -1) < 0 && errno != EINTR)
            return fail_errno("cannot wait for the command");
        if (sources[2].revents)
            TRY(pass_signal(&streams));
        if (sources[1].revents && streams.status < 0)
            TRY(pass_input(&streams));
        TRY(exchange(&streams));
    }
    return streams.status;
}
