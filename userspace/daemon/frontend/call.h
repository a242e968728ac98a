/*
 * One gRPC call, as the code of a method sees it. A failure that a handler returns ends the call.
 */
#pragma once

#include "api/codec.h"
#include "api/grpc.h"
#include "ipc/loop.h"
#include "ipc/protocol.h"

/* Above this much unsent output, a call's sources are not read. */
#define CALL_OUTPUT_FULL (256 << 10)

struct call;
typedef int call_step(struct call *call);
typedef int answer_handler(struct call *call, struct message *answer);

struct method {
    const char *name;
    bool streams_input;
    size_t state_size;
    int (*on_message)(struct call *call, void *message);
    call_step *on_end;  /* of streamed input */
    call_step *on_room; /* runs whenever the call may have become able to go on; may be null */
    void (*close)(struct call *call);
    const char *op;       /* of a method that is one request */
    call_step *on_worker; /* of a method for files: makes its request, once it has a worker */
};

struct call {
    TAILQ_ENTRY(call) siblings;
    struct connection *connection;
    struct event_base *loop;
    int32_t stream;
    const struct method *method;
    const ProtobufCMethodDescriptor *types;
    void *state;          /* the method's, zeroed at the start */
    struct arena arena;   /* lasts as long as the call */
    struct arena scratch; /* holds the latest message */

    void *first; /* the first message, until there is a second */
    struct evbuffer *in, *out;
    size_t unconsumed, messages;
    bool is_grpc, input_ended, end_handled, responding, finished;
    bool busy; /* the next message has to wait */
    int status;
    char *text;
    uint64_t timeout;
    loop_event *deadline, *stall;

    int channel; /* to the manager, or a session */
    loop_event *channel_ready;
    answer_handler *on_answer;
    call_step *on_attached;
};

/* Each takes over `request`. `handler` gets every message on the channel that is no failure. */
int call_ask_manager(struct call *call, json_t *request, answer_handler *handler);
int call_ask(struct call *call, json_t *request, const int *fds, size_t fd_count,
             answer_handler *handler);

/* For a call that has had its last answer, and goes on. */
void call_leave_channel(struct call *call);

int call_send(struct call *call, const ProtobufCMessage *message);
int call_send_json(struct call *call, const json_t *json);
bool call_has_room(const struct call *call);

/* Ends the call, once its output has gone, with `result` and the latest error. */
int call_finish(struct call *call, int result);

/* A method's own event callbacks end with this. The call may be gone afterwards. */
void call_settle(struct call *call, int result);

/* For the connection. */
struct call *call_new(struct connection *connection, int32_t stream);
void call_free(struct call *call);
int call_start(struct call *call);
int call_advance(struct call *call);
const struct method *method_find(const char *name);
