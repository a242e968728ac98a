/* The API's methods, and the parts that Run shares with the others. */
#pragma once

#include "daemon/frontend/call.h"

extern const struct method method_run, method_exec, method_copy_in, method_copy_out;

/* A request for the manager with the fields of a message. A policy's text is parsed into rules. */
int request_from_message(const char *op, const void *message, json_t **out);

/* Starts a session. The call is busy until `then`. */
int session_attach(struct call *call, const char *sandbox, answer_handler *then);

/* The pipes of a command that is running. */
struct pipes {
    struct call *call;
    int fds[3];
    loop_event *ready[3];
    ProtobufCBinaryData input; /* what is still to be written; the call is busy meanwhile */
    bool input_ends;           /* after that */
    int (*deliver)(struct call *call, int stream, ProtobufCBinaryData data);
};

/* `then` gets the result, and must drain the pipes. */
int pipes_start(struct pipes *pipes, struct call *call, const Bailey__V1__Command *command,
                bool last, answer_handler *then);
int pipes_feed(struct pipes *pipes, ProtobufCBinaryData input, bool ends);

/* Reads output while the call has room for it. */
int pipes_resume(struct pipes *pipes);
int pipes_drain(struct pipes *pipes);
void pipes_close(struct pipes *pipes);

/* Files on their way in. A method's state starts with it. */
struct upload {
    bool open;
    int file;
    const Bailey__V1__FileChunk *chunk;
    call_step *then;
    uint64_t files, bytes;
};

/* Null commits the last file. Returns 1 if it is done; else `then` runs when it is. */
int upload_chunk(struct call *call, const Bailey__V1__FileChunk *chunk, call_step *then);
void upload_close(struct upload *upload);
