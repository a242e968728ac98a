#include "supervisor/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fd.h"

static bool in_foreground(int fd)
{
    pid_t group = tcgetpgrp(fd);

    return group < 0 || group == getpgrp();
}

void terminal_refresh(struct terminal *terminal)
{
    struct termios raw = terminal->saved;
    struct winsize size;

    if (terminal->master < 0)
        return;
    if (ioctl(terminal->outer, TIOCGWINSZ, &size) == 0)
        ioctl(terminal->master, TIOCSWINSZ, &size);
    cfmakeraw(&raw);
    if (terminal->interactive && in_foreground(terminal->outer))
        terminal->raw = tcsetattr(terminal->outer, TCSANOW, &raw) == 0;
}

void terminal_restore(struct terminal *terminal)
{
    if (terminal->raw && in_foreground(terminal->outer))
        tcsetattr(terminal->outer, TCSANOW, &terminal->saved);
    terminal->raw = false;
}

int terminal_attach(struct terminal *terminal, int master, int input, int output, bool interactive)
{
    *terminal = (struct terminal){
        .master = master, .outer = input >= 0 ? input : output, .interactive = interactive};
    if (tcgetattr(terminal->outer, &terminal->saved) < 0)
        return fail_errno("cannot read the terminal's settings");

    /* Otherwise the caller's terminal keeps its settings, and nothing must be done twice. */
    struct termios inner = terminal->saved;
    if (!interactive) {
        inner.c_oflag &= ~OPOST;
        inner.c_lflag &= ~ECHO;
    }
    if (tcsetattr(master, TCSANOW, &inner) < 0)
        return fail_errno("cannot set up the sandbox's terminal");
    terminal_refresh(terminal);

    terminal->output = (struct relay){.from = fcntl(master, F_DUPFD_CLOEXEC, 0),
                                      .to = output >= 0 ? output : input,
                                      .terminal = true};
    TRY(relay_start(&terminal->output));
    if (input < 0)
        return 0;
    terminal->input = (struct relay){.from = input,
                                     .to = fcntl(master, F_DUPFD_CLOEXEC, 0),
                                     .inward = true,
                                     .terminal = true,
                                     .by_line = !interactive,
                                     .end_of_file = (char)inner.c_cc[VEOF],
                                     .suspend = (char)inner.c_cc[VSUSP]};
    return relay_start(&terminal->input);
}

void terminal_detach(struct terminal *terminal, int signals)
{
    relay_finish(&terminal->input, signals);
    /* A console stays open after the command, so its output never ends by itself. */
    relay_drain(&terminal->output);
    relay_finish(&terminal->output, signals);
    terminal_restore(terminal);
    fd_close(&terminal->master);
}
