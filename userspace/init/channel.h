/*
 * The init's protocol: frames on one stream between a supervisor and its sandbox's init, and on the
 * streams of a file worker. Both ends use this code.
 *
 * Once the init is ready, nothing crosses but frames and byte streams, which are the pipes and
 * sockets that the supervisor attaches to a frame. No descriptor comes back. So a substrate with a
 * kernel of its own can carry it all by copying bytes.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <termios.h>

#include "init/restrict.h"
#include "init/tree.h"

#define CHANNEL_FD 3
#define CHANNEL_FDS_MAX 5
#define CHANNEL_BYTES_MAX (8 << 20)

/* Under a runtime the init is run from this folder and finds the channel there. Both then go. */
#define BOOTSTRAP_FOLDER "/.bailey"
#define BOOTSTRAP_INIT "/init"
#define BOOTSTRAP_CHANNEL "/channel"

enum frame_type {
    /* While a substrate starts the init */
    FRAME_MAPPED,   /* its user namespace has its ids */
    FRAME_CONFINE,  /* a struct confinement and a seccomp filter; a Landlock ruleset, if any */
    FRAME_LAUNCHED, /* from a runtime's parent, with the channel, the folders and a console */
    FRAME_READY, /* with the folders of enum own_folder, unless a runtime's parent has sent them */

    /* To the init. The supervisor chooses each process's id, and never uses one twice. */
    FRAME_SPAWN,   /* a struct spawn_request, with its streams */
    FRAME_SIGNAL,  /* the value is for the process; negated, for its process group */
    FRAME_RESIZE,  /* the value is a terminal_size() */
    FRAME_CONNECT, /* with a stream to join to the port in the value; its first byte is an errno */
    FRAME_FILES,   /* starts a file worker, with a client's stream and the supervisor's; the bytes
                      are how much one FRAME_GET may take from /workspace, as a uint64_t */

    /* From the init */
    FRAME_STARTED,     /* the value is the process's pid inside */
    FRAME_NOT_STARTED, /* the value is the errno of execve(), and the bytes are the program */
    FRAME_FAILED, /* the value is an errno, and the bytes are a sentence; with no id, the end */
    FRAME_STOPPED,
    FRAME_ENDED, /* the value is a wait status; of what it started, only kept children are left */

    /* A client makes one of these requests of a file worker. The value has enum file_flag. */
    FRAME_GET,    /* the bytes are an absolute path; answered with entries and their data */
    FRAME_PUT,    /* entries and their data follow, and then FRAME_DONE */
    FRAME_RENAME, /* two paths, with a NUL between them */
    FRAME_REMOVE,
    FRAME_WATCH, /* answered with changes, until the client leaves */

    /* Either way between those two. A request ends with FRAME_DONE or FRAME_FAILED. */
    FRAME_ENTRY, /* a struct tree_entry; the value is its `own` */
    FRAME_DATA,
    FRAME_CHANGE, /* the value is an enum file_change, and the bytes are a path */
    FRAME_DONE,

    /*
     * From a file worker to the supervisor, which answers with FRAME_DONE or FRAME_FAILED. For the
     * audit log it also gets the client's request, unanswered, and at last the result.
     */
    FRAME_MAY_READ, /* the bytes are a real path */
    FRAME_MAY_WRITE,
    FRAME_WROTE, /* the value is a number of bytes */

    /* From the init, about no command in particular */
    FRAME_REFUSED,  /* the value is an enum refused_call, and the bytes are the program's name */
    FRAME_SHADOWED, /* the bytes are a name in SHADOWED_FOLDER that was looked up */

    /* From the first process before FRAME_MAPPED, if a binder is to admit it */
    FRAME_NO_NEW_PRIVS,

    /* To the init, with a stream. See init/freezer.h. */
    FRAME_FREEZE,

    /* From a guest. Its file server sends FRAME_MAY_READ too. */
    FRAME_EVENT,  /* a record of the kernel programs' */
    FRAME_COUNTS, /* a struct guest_counts, before each FRAME_ENDED and with its id; the value says
                     whether memory ran out */
};

/* The bits of a frame's value, for the open folders that it has. They come in this order. */
enum own_folder {
    FOLDER_WORKSPACE = 1,
    FOLDER_HOME = 2,
};

enum refused_call {
    REFUSED_NAMESPACE,
    REFUSED_SET_ID,
    REFUSED_PERF,
    REFUSED_KEYRING,
    REFUSED_USERFAULT,
    REFUSED_COUNT,
};

enum file_flag {
    FILE_FOLLOW = 1,    /* follows symlinks as a command would; FRAME_PUT then writes in place */
    FILE_LINKS = 2,     /* sends symlinks as such */
    FILE_NAMES = 4,     /* sends no data; the frame's id is how many levels down it goes */
    FILE_RECURSIVE = 8, /* for FRAME_REMOVE and FRAME_WATCH */
};

enum file_change {
    CHANGE_WATCHING,
    CHANGE_CREATED,
    CHANGE_MODIFIED,
    CHANGE_REMOVED,
};

struct frame_head {
    uint32_t type, id;
    int32_t value;
    uint32_t size;
};

struct frame {
    uint32_t type, id;
    int32_t value;
    uint32_t size;
    char *bytes; /* when received, a NUL follows them */
    int fds[CHANNEL_FDS_MAX];
    size_t fd_count;
};

/* Each waits, and returns 0 or a negative errno. The end of the stream is -EPIPE. */
int channel_send(int channel, const struct frame *frame);
int channel_receive(int channel, struct frame *out);

/* Sends what it can, after the `sent` bytes that have gone, and returns how much more that was. */
ssize_t channel_send_more(int channel, const struct frame *frame, size_t sent, int flags);

/* Frees what was received, and closes its descriptors. */
void frame_release(struct frame *frame);

struct frame frame_of_text(enum frame_type type, int32_t value, const char *text);

/* FRAME_DONE, or for a failure FRAME_FAILED with the latest error; and the way back. */
struct frame frame_of_result(int result);
int frame_result(const struct frame *frame);

/* What a guest's kernel has counted, as in struct usage. The host cannot check it. */
struct guest_counts {
    int64_t oom_kills, forks_refused, peak_pids, lost_events;
};

enum stream_source {
    STREAM_PASSED,
    STREAM_TERMINAL,
    STREAM_NULL,
};

static inline int32_t terminal_size(uint16_t rows, uint16_t columns)
{
    return (int32_t)((uint32_t)rows << 16 | columns);
}

/*
 * The frame's streams are one for each STREAM_PASSED. For a terminal, one with its keys and one for
 * its output follow, and then the console's master if the terminal is to be the console.
 */
struct spawn_terms {
    uint32_t streams[3];
    uint32_t foreground;     /* it joins the init's session, where Ctrl-Z can stop it */
    uint32_t keeps_children; /* they go on after it has exited */
    uint32_t has_settings;
    int32_t size;
    struct termios settings;
};

struct spawn_request {
    struct spawn_terms terms;
    const char *folder, *program;  /* an empty program is the first argument, found on PATH */
    char **arguments, **variables; /* once unpacked, in one allocation at `arguments` */
};

static inline bool spawn_wants_terminal(const struct spawn_terms *terms)
{
    return terms->streams[0] == STREAM_TERMINAL || terms->streams[1] == STREAM_TERMINAL ||
           terms->streams[2] == STREAM_TERMINAL;
}

/* Packing fills in the frame's bytes, for frame_release(). What is unpacked points into them. */
int spawn_request_pack(const struct spawn_request *request, struct frame *frame);
int spawn_request_unpack(const struct frame *frame, struct spawn_request *out);
int entry_pack(const struct tree_entry *entry, struct frame *frame);
int entry_unpack(const struct frame *frame, struct tree_entry *out);
