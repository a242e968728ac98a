#include "supervisor/relay.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#include "base/fd.h"

#define BUFFER_SIZE 65536
#define PAUSE_MS 50

/* The thread can be cancelled only while it waits, so no bytes are in flight unaccounted. */
static void wait_for(int fd, short events, int timeout)
{
    pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
    poll(&(struct pollfd){.fd = fd, .events = events}, 1, timeout);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
}

/* The keys may be meant for another job, or for a pager that has set the terminal up its way. */
static bool may_read_keys(const struct relay *relay)
{
    pid_t foreground = tcgetpgrp(relay->from);
    struct termios settings;

    if (foreground > 0 && foreground != getpgrp())
        return false;
    return !relay->by_line || tcgetattr(relay->from, &settings) < 0 || (settings.c_lflag & ICANON);
}

static ssize_t read_input(struct relay *relay, char *buffer)
{
    for (;;) {
        wait_for(relay->from, POLLIN, -1);
        if (relay->terminal && !may_read_keys(relay)) {
            wait_for(-1, 0, PAUSE_MS);
            continue;
        }
        pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
        ssize_t size = read(relay->from, buffer, BUFFER_SIZE);
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
        if (size == 0 && relay->terminal && isatty(relay->from))
            *buffer = relay->end_of_file, size = 1;
        if (size >= 0 || (errno != EAGAIN && errno != EINTR))
            return size;
    }
}

static void copy_inward(struct relay *relay, char *buffer)
{
    for (ssize_t size; (size = read_input(relay, buffer)) > 0;) {
        if (relay->terminal && memchr(buffer, relay->suspend, size))
            relay->suspend_typed = true;
        for (relay->unsent = size; relay->unsent;) {
            ssize_t written = write(relay->to, buffer + size - relay->unsent, relay->unsent);

            if (written >= 0)
                relay->unsent -= written;
            else if (errno == EAGAIN)
                wait_for(relay->to, POLLOUT, -1);
            else
                return;
        }
    }
}

/* Looks for a sequence that places the cursor or moves it up, or that starts the second screen. */
static bool has_drawing(const char *at, const char *end)
{
    while ((at = memmem(at, end - at, "\033[", 2))) {
        const char *start = at += 2;

        while (at < end && *at >= '0' && *at <= '?')
            at++;
        if (at < end && *at &&
            (strchr("AFHdfr", *at) || (at - start == 5 && !memcmp(start, "?1049h", 6))))
            return true;
    }
    return false;
}

/* When the caller's end fails, ours closes, and the command learns of it as from any pipe. */
static void copy_outward(struct relay *relay, char *buffer)
{
    for (;;) {
        wait_for(relay->from, POLLIN, -1);
        ssize_t size = read(relay->from, buffer, BUFFER_SIZE);
        if (size < 0 && errno == EAGAIN)
            continue;
        if (size <= 0)
            return;
        if (relay->screen && !relay->draws)
            relay->draws = has_drawing(buffer, buffer + size);
        pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);
        relay->error = -fd_write_all(relay->to, buffer, size);
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
        if (relay->error)
            return;
    }
}

static void *run(void *context)
{
    struct relay *relay = context;
    char buffer[BUFFER_SIZE];

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    if (relay->inward)
        copy_inward(relay, buffer);
    else
        copy_outward(relay, buffer);
    fd_close(relay->inward ? &relay->to : &relay->from);
    return NULL;
}

int relay_start(struct relay *relay, int outer, int *inner)
{
    int *own = relay->inward ? &relay->to : &relay->from, ends[2];
    sigset_t all, before;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno("cannot make a pipe");
    relay->from = relay->to = outer;
    *own = ends[relay->inward];
    *inner = ends[!relay->inward];
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = fcntl(*own, F_SETFL, O_NONBLOCK) < 0
                    ? errno
                    : pthread_create(&relay->thread, NULL, run, relay);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    relay->running = error == 0;
    if (error == 0)
        return 0;
    fd_close(own);
    return fail(error, "cannot relay the command's streams: %s", strerror(error));
}

static bool is_interrupted(int signals)
{
    struct signalfd_siginfo info;

    return signals >= 0 && read(signals, &info, sizeof(info)) == sizeof(info) &&
           (info.ssi_signo == SIGINT || info.ssi_signo == SIGTERM || info.ssi_signo == SIGHUP);
}

static bool ends_within_a_pause(const struct relay *relay)
{
    struct timespec until;

    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_sec++;
    return pthread_clockjoin_np(relay->thread, NULL, CLOCK_MONOTONIC, &until) == 0;
}

void relay_finish(struct relay *relay, int signals)
{
    if (!relay->running)
        return;

    relay->running = false;
    while (!relay->inward && !is_interrupted(signals))
        if (ends_within_a_pause(relay))
            return;
    pthread_cancel(relay->thread);
    pthread_join(relay->thread, NULL);
    fd_close(relay->inward ? &relay->to : &relay->from);
}
