/* Starting one command: its terminal, its session, its streams, and execve(). */
#pragma once

#include "init/channel.h"

struct launch {
    uint32_t id;
    const struct spawn_request *request;
    const int *streams; /* those of the frame */
    size_t stream_count;
    int console;          /* the one terminal that gVisor takes from the host, or -1 */
    int tag_resource;     /* the rlimit that marks all of its processes; see init/processes.c */
    uint64_t tag;         /* or 0 to leave the limit as it is */
    int master, terminal; /* both sides of a terminal that was made for it, or -1 */
    const char *refused;  /* the program, if execve() or the search for it is what failed */
};

/* Returns the command's pid. Whatever the result, the caller gets the terminal's descriptors. */
pid_t launch_command(struct launch *launch);

void terminal_resize(int master, int32_t size);
