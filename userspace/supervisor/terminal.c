#include "supervisor/terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"

static bool in_foreground(int fd)
{
    pid_t group = tcgetpgrp(fd);

    return group < 0 || group == getpgrp();
}

bool terminal_refresh(struct terminal *terminal, struct winsize *size)
{
    struct termios raw = terminal->saved;

    cfmakeraw(&raw);
    if (terminal->interactive && in_foreground(terminal->outer))
        terminal->raw = tcsetattr(terminal->outer, TCSANOW, &raw) == 0;
    return ioctl(terminal->outer, TIOCGWINSZ, size) == 0;
}

void terminal_restore(struct terminal *terminal)
{
    if (terminal->raw && in_foreground(terminal->outer))
        tcsetattr(terminal->outer, TCSANOW, &terminal->saved);
    terminal->raw = false;
}

void terminal_say(const struct terminal *terminal, const char *sentence, const char *brief)
{
    struct winsize size = {0};

    if (!terminal || !terminal->raw || ioctl(STDERR_FILENO, TIOCGWINSZ, &size) < 0) {
        say("%s", sentence);
    } else if (terminal->output.draws) {
        /* The bell; save the cursor; the top row, in reverse video; and restore the cursor. */
        SCOPED_FREE char *row = NULL;

        if (asprintf(&row, "bailey: %s", brief) >= 0)
            fprintf(stderr, "\a\0337\033[H\033[0;7m%.*s\033[0m\0338", size.ws_col ?: 80, row);
    } else {
        SCOPED_FREE char *escaped = text_escape(sentence);

        fprintf(stderr, "bailey: %s\r\n", escaped ?: brief);
    }
}

int terminal_open(struct terminal *terminal, int outer, bool interactive)
{
    *terminal = (struct terminal){.outer = outer, .interactive = interactive};
    if (tcgetattr(outer, &terminal->saved) < 0)
        return fail_errno("cannot read the terminal's settings");
    /* Otherwise the caller's terminal keeps its settings, and nothing must be done twice. */
    terminal->inner = terminal->saved;
    if (!interactive) {
        terminal->inner.c_oflag &= ~OPOST;
        terminal->inner.c_lflag &= ~ECHO;
    }
    return 0;
}

int terminal_relay(struct terminal *terminal, int input, int output, int *keys, int *screen)
{
    terminal->input = (struct relay){.inward = true,
                                     .terminal = true,
                                     .by_line = !terminal->interactive,
                                     .end_of_file = (char)terminal->inner.c_cc[VEOF],
                                     .suspend = (char)terminal->inner.c_cc[VSUSP]};
    terminal->output.screen = true;
    TRY(relay_start(&terminal->output, output, screen));
    return relay_start(&terminal->input, input, keys);
}

void terminal_close(struct terminal *terminal, int signals)
{
    relay_finish(&terminal->input, signals);
    relay_finish(&terminal->output, signals);
    terminal_restore(terminal);
}
