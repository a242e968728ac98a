/* The one stream between a supervisor and its sandbox's init. Both ends use this code. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "init/restrict.h"

#define CHANNEL_FD 3
#define CHANNEL_FDS_MAX 3
#define CHANNEL_BYTES_MAX (8 << 20)

/* Under a runtime the init is run from this folder and finds the channel there. Both then go. */
#define BOOTSTRAP_FOLDER "/.bailey"
#define BOOTSTRAP_INIT "/init"
#define BOOTSTRAP_CHANNEL "/channel"

enum message_type {
    /* To the sandbox */
    MESSAGE_MAPPED,  /* its user namespace has its ids */
    MESSAGE_CONFINE, /* a struct confinement and a seccomp filter; a Landlock ruleset, if any */
    MESSAGE_PORT_FORWARD, /* with a socket on which MESSAGE_CONNECT comes */
    MESSAGE_CONNECT, /* with a socket to join to the port in the value; its first byte is an errno
                      */
    MESSAGE_OPEN_TERMINAL, /* answered by MESSAGE_TERMINAL */
    MESSAGE_EXEC,          /* a struct exec_head and strings; a descriptor for each STREAM_PASSED */
    MESSAGE_SIGNAL,        /* the value is for the command; negated, for its process group */
    /* From the sandbox */
    MESSAGE_LAUNCHED, /* from a runtime's parent, with the channel, the workspace and a console */
    MESSAGE_READY,    /* with the workspace, open, unless a runtime's parent has sent it */
    MESSAGE_FAILED,   /* the bytes say what failed; the value is its errno, or 0 */
    MESSAGE_TERMINAL, /* with the master side, unless the terminal is the console */
    MESSAGE_STARTED,
    MESSAGE_NOT_STARTED, /* the value is the errno of execve() */
    MESSAGE_STOPPED,
    MESSAGE_ENDED, /* the value is a wait status; no process but the init is left */
};

struct message {
    uint32_t type;
    int32_t value;
    uint32_t size;
    char *bytes; /* when received, a NUL follows them */
    int fds[CHANNEL_FDS_MAX];
    size_t fd_count;
};

/* Each returns 0 or a negative errno. The end of the stream is -EPIPE. */
int channel_send(int channel, const struct message *message);
int channel_receive(int channel, struct message *out);

/* Frees what was received, and closes its descriptors. */
void message_release(struct message *message);

struct confinement {
    uint32_t uid, gid;
    uint64_t proc_access; /* what the ruleset must still be told to allow in /proc */
    uint64_t descriptors; /* the caller's soft limit, which a runtime does not pass on */
    uint32_t umask, limit_count;
    struct resource_limit limits[RESOURCE_LIMITS_MAX];
};

enum stream_source {
    STREAM_PASSED,
    STREAM_TERMINAL,
    STREAM_NULL,
};

/* The strings that follow are the folder, the program, the arguments and the environment. */
struct exec_head {
    uint32_t argument_count, variable_count;
    uint32_t streams[3];
};

struct exec_request {
    uint32_t streams[3];
    const char *folder, *program;
    char **arguments, **variables; /* in one allocation, at `arguments` */
};

/* Fills in the message's size and bytes, which the caller frees. */
int exec_request_pack(const struct exec_request *request, struct message *message);

/* The request points into the message. */
int exec_request_unpack(const struct message *message, struct exec_request *out);
