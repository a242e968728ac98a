/* One JSON value with descriptors beside it, between two of our processes on a stream socket. */
#pragma once

#include <jansson.h>

#include "base/error.h"

#define PARCEL_FDS_MAX 8
#define PARCEL_BYTES_MAX (32 << 20)

struct parcel {
    json_t *json;
    int fds[PARCEL_FDS_MAX];
    size_t fd_count;
};

/* Releases the value, and closes each descriptor that was not taken. */
void parcel_free(struct parcel *parcel);

#define SCOPED_PARCEL SCOPED(parcel_free) struct parcel

/* Takes over `json`; null stands for an allocation that failed. The descriptors are lent. */
int parcel_send(int socket, json_t *json, const int *fds, size_t fd_count);

/* Waits for a whole parcel. It is -EPIPE if the peer has gone. */
int parcel_receive(int socket, struct parcel *out);

/* Answers a request: with `json` if `result` is no failure, else with the latest error. */
int parcel_answer(int socket, int result, json_t *json, const int *fds, size_t fd_count);

/* Receives an answer, and turns the peer's failure into ours. */
int parcel_await(int socket, struct parcel *out);

/* A member of an object, or null where it is missing or no string. */
static inline const char *json_member(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}
