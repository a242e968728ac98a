/* A connection to the agent, or to another gRPC service, with one call at a time. */
#pragma once

#include "api/codec.h"
#include "api/grpc.h"

struct bytes {
    uint8_t *data;
    size_t start, end, capacity;
};

struct client {
    int fd;
    nghttp2_session *session;
    const ProtobufCServiceDescriptor *service;
    const char *peer; /* what messages call it */
    int patience;     /* milliseconds of silence; 0 waits for ever */
    const ProtobufCMethodDescriptor *method;
    int32_t stream;
    struct bytes out, in;
    bool input_ended, closed;
    int status; /* -1 until the agent gives one */
    char text[GRPC_TEXT_SIZE];
    struct arena arena; /* of the latest reply */
};

#define SCOPED_CLIENT(name) SCOPED(client_close) struct client name = {.fd = -1}

/* BAILEY_SOCKET, or else the default. */
const char *client_socket_path(void);

/* It is -ENOTCONN where no agent listens. Whatever the result, close it afterwards. */
int client_open(struct client *client);

/* The same on a connection that is made already, which it takes over. */
int client_adopt(struct client *client, int fd);

/* The same for any service. Set `service` and `peer` first. */
int client_connect(struct client *client, const char *path);
void client_close(struct client *client);

int client_begin(struct client *client, const char *method);

/* These queue; client_exchange() sends. */
int client_send(struct client *client, const ProtobufCMessage *message);
void client_end_input(struct client *client);
void client_cancel(struct client *client);
size_t client_queued(const struct client *client);

/* Sends and receives what it can. With `wait` it first waits until there is something to do. */
int client_exchange(struct client *client, bool wait);

/* Sends a message and waits until it has gone. If the call ends first, it gives that result. */
int client_push(struct client *client, const ProtobufCMessage *message);

/* The events to poll the descriptor for. */
short client_events(const struct client *client);

/*
 * Gives the next reply, which lasts until the next, and returns 1. It returns 0 when the call has
 * ended well, and the agent's failure when it has not. Without `wait` it may be -EAGAIN.
 */
int client_receive(struct client *client, bool wait, ProtobufCMessage **out);

/* Starts a call that has one request, and takes over `request`. */
int client_request(struct client *client, const char *method, json_t *request);

/* Waits for the one reply of a call, and for its end. `out` may be null. */
int client_reply(struct client *client, json_t **out);
