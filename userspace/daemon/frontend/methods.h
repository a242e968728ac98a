/* The API's methods, and the parts that Run shares with the others. */
#pragma once

#include "base/event.h"
#include "daemon/frontend/call.h"
#include "sandbox/frame_link.h"

extern const struct method method_run, method_exec, method_attach, method_connect;
extern const struct method method_copy_in, method_copy_out, method_stat, method_list_files,
    method_rename, method_remove_file, method_watch_files;

/* A request for the manager with the fields of a message. A policy's text is parsed into rules. */
int request_from_message(const char *op, const void *message, json_t **out);

/* Starts a session with the sandbox that the call's first message names. The call is busy until
 * `then`. */
int session_attach(struct call *call, call_step *then);

/* Serves a call whose session turned out to be of version 1, or passes it on to `usual`. */
int version_1_serve(struct call *call, call_step *usual);

/* The pipes of a command that is running. */
struct pipes {
    struct call *call;
    int fds[3];
    loop_event *ready[3];
    ProtobufCBinaryData input; /* what is still to be written; the call is busy meanwhile */
    bool input_ends;           /* after that */
    bool is_terminal, mid_line, types_end;
    json_t *last; /* the last answer, while a terminal's output is still coming */
    int (*deliver)(struct call *call, int stream, ProtobufCBinaryData data);
};

/* Sends `request`, which it takes over, with three pipes. `then` must drain them at the end. */
int pipes_start(struct pipes *pipes, struct call *call, json_t *request, answer_handler *then);

/* The same on a socket, of which it takes two descriptors: one to write, and one to read. */
int pipes_adopt(struct pipes *pipes, struct call *call, int socket[2]);

/* The request that runs a command. */
int exec_request(const Bailey__V1__Command *command, bool last, json_t **out);
int pipes_feed(struct pipes *pipes, ProtobufCBinaryData input, bool ends);

/* Reads output while the call has room for it. */
int pipes_resume(struct pipes *pipes);
int pipes_drain(struct pipes *pipes);
void pipes_close(struct pipes *pipes);

/* A request to a file worker. A method's state starts with it. */
struct files {
    struct call *call;
    struct frame_link link;
    call_step *on_open;
    int (*on_entry)(struct call *call,
                    const json_t *entry); /* a FileChunk and FileInfo, or a FileChange */
    int (*on_data)(struct call *call, ProtobufCBinaryData data);
    int (*on_done)(struct call *call, int result);
    bool skips, holds_input;
    uint64_t count, bytes; /* of the files that were put */
};

int files_open_worker(struct call *call, call_step *then);
void files_close_worker(struct call *call);

/* A relative path starts in /workspace. */
int files_request(struct files *files, struct frame request, const char *path,
                  const char *second_path);
int files_put(struct files *files, const Bailey__V1__FileChunk *chunk);

/* Reads from the worker while the call has room. */
int files_resume(struct call *call);
