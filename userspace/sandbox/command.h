/* Commands, as they cross into a sandbox. The init's answers come on the sandbox's link. */
#pragma once

#include <sys/ioctl.h>

#include "sandbox/sandbox.h"

struct command {
    const char *program; /* null for the first argument, found on the sandbox's PATH */
    const char *folder;
    char *const *arguments;
    const strings *environment;
    uint32_t sources[3];            /* enum stream_source */
    int passed[3];                  /* pipes, for those that are STREAM_PASSED */
    int keys, screen;               /* pipes for its terminal, if any source is that */
    const struct termios *settings; /* of that terminal; null for the usual ones */
    struct winsize size;
    bool foreground; /* it is the task of a `bailey run` */
    bool keeps_children;
};

int sandbox_spawn(struct sandbox *sandbox, uint32_t id, const struct command *command);

/* A negated signal goes to the command's process group. If the init has gone, the link says so. */
void sandbox_signal(struct sandbox *sandbox, uint32_t id, int number);
void sandbox_resize(struct sandbox *sandbox, uint32_t id, struct winsize size);

/* The init has reported that the command is over. */
void sandbox_forget(struct sandbox *sandbox, uint32_t id);

/* Sends `frame` with one or two new streams, and gives our ends of them. */
int sandbox_open_streams(struct sandbox *sandbox, struct frame frame, int *ours, size_t count);
