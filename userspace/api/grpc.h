/* What gRPC adds to HTTP/2: the framing of messages, statuses and deadlines. */
#pragma once

#include <nghttp2/nghttp2.h>
#include <protobuf-c/protobuf-c.h>

#include "base/error.h"

#define GRPC_PREFIX_SIZE 5
#define GRPC_TEXT_SIZE 4096

/* The size of the message that follows a prefix. One that is compressed or too large is refused. */
int grpc_read_prefix(const uint8_t prefix[GRPC_PREFIX_SIZE], size_t limit);

/* `out` has room for the prefix and the packed message. */
void grpc_write_frame(const ProtobufCMessage *message, uint8_t *out);

/* Between a negative errno, or 0, and a status code. */
int grpc_status_of(int result);
int grpc_result_of(int status);

/* The percent-encoding of a status message. What does not fit is cut off. */
void grpc_encode_text(const char *text, char out[GRPC_TEXT_SIZE]);
void grpc_decode_text(const char *text, char out[GRPC_TEXT_SIZE]);

/* Reads a grpc-timeout header, rounding up to a millisecond. */
int grpc_read_timeout(const char *text, uint64_t *milliseconds);

nghttp2_nv grpc_header(const char *name, const char *value);
