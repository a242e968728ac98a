/*
 * The one type of message between bailey's processes: a JSON object with descriptors beside it, on
 * a SOCK_SEQPACKET socket. ipc/protocol.h declares the fields. A message arrives whole or not at
 * all and sending never waits, so a peer that stalls holds up nobody. A large one goes in a memory
 * file.
 */
#pragma once

#include "base/error.h"
#include "base/json.h"

#define MESSAGE_FDS_MAX 8
#define MESSAGE_BYTES_MAX (32 << 20)

struct message {
    json_t *json;
    int fds[MESSAGE_FDS_MAX];
    size_t fd_count;
};

/* Releases the object, and closes each descriptor that was not taken. */
void message_free(struct message *message);
#define SCOPED_MESSAGE SCOPED(message_free) struct message

int message_pair(int ends[2]);

/* Takes over `json`, and lends the descriptors. It is -EAGAIN if the peer is too far behind. */
int message_send(int socket, json_t *json, const int *fds, size_t fd_count);

/* It is -EAGAIN if none is waiting, and -EPIPE once the peer has gone. */
int message_receive(int socket, size_t limit, struct message *out);

/* Waits for one, and with `milliseconds` of -1 for ever. */
int message_await(int socket, int milliseconds, struct message *out);

/* Answers a request: with `json` if `result` is no failure, else with the latest error. */
int message_answer(int socket, int result, json_t *json, const int *fds, size_t fd_count);

/* Turns the failure in an answer into ours. */
int message_failure(const json_t *answer);

/* Waits for an answer. The peer's failure is -EREMOTEIO, which tells it from one of the socket. */
int message_await_answer(int socket, int milliseconds, struct message *out);
