/*
 * How `bailey ps`, `events` and `update` reach a running `bailey run`: a socket in the state
 * folder, named by the sandbox's id. A caller sends one parcel and gets one answer. After the
 * answer to "events" come records: first the recent ones, then each as it happens.
 */
#pragma once

#include "sandbox/sandbox.h"

#define CONSOLE_FOLDER "consoles"
#define CONSOLE_READERS_MAX 16

struct console {
    struct sandbox *sandbox;
    const struct request *request; /* that its plan was compiled from */
    const char *program;
    struct timespec started;
    int listener;
    int poll; /* readable when console_serve() has work */

    char *log;
    uint64_t log_start, log_end; /* places in the whole stream of records */
    struct reader {
        int fd;
        uint64_t at;
    } readers[CONSOLE_READERS_MAX];
    size_t reader_count;
};

#define CONSOLE_NONE ((struct console){.listener = -1, .poll = -1})

/* For a sandbox that has been created. The socket is removed with the sandbox. */
int console_open(struct console *console, struct sandbox *sandbox, const struct request *request,
                 const char *program);
void console_note(struct console *console, const struct audit_event *event);

/* A duty's function, for a console. */
void console_serve(void *context);
void console_close(struct console *console);

/* The caller's side. It is -ESRCH for a sandbox that is not running. */
int console_connect(const struct state *state, const char *id);
