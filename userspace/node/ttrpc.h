/*
 * NRI's wire format: two ttrpc connections on one socket. A frame is a connection's number, a size,
 * and a piece of its bytes. In those, a message is a size, a stream's number, a type, flags and a
 * body.
 */
#pragma once

#include <event2/buffer.h>
#include <protobuf-c/protobuf-c.h>

#include "base/arena.h"

enum ttrpc_connection {
    TTRPC_TO_PLUGIN = 1, /* the runtime's calls, and our answers */
    TTRPC_TO_RUNTIME,
};

struct ttrpc {
    struct evbuffer *in, *out; /* the socket's bytes; the caller moves them */
    struct evbuffer *pieces[TTRPC_TO_RUNTIME];
};

struct ttrpc_message {
    enum ttrpc_connection connection;
    uint32_t stream;
    struct blob body;
};

/* Whatever the result, close it afterwards. */
int ttrpc_open(struct ttrpc *ttrpc);
void ttrpc_close(struct ttrpc *ttrpc);

/* Gives the next whole message and returns 1, or returns 0 if there is none yet. */
int ttrpc_read(struct ttrpc *ttrpc, struct arena *arena, struct ttrpc_message *out);
int ttrpc_write(struct ttrpc *ttrpc, enum ttrpc_connection connection, uint32_t stream,
                const ProtobufCMessage *body);
