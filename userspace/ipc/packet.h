/*
 * Parcels on a SOCK_SEQPACKET socket. A packet arrives whole or not at all and no call waits, so a
 * peer that stalls holds up nobody. A large one travels in a memory file.
 */
#pragma once

#include "ipc/parcel.h"

#define PACKET_BYTES_MAX (16 << 20)

int packet_pair(int ends[2]);

/* Takes over `json`, and lends the descriptors. It is -EAGAIN if the peer is too far behind. */
int packet_send(int socket, json_t *json, const int *fds, size_t fd_count);

/* It is -EAGAIN if none is waiting, and -EPIPE once the peer has gone. */
int packet_receive(int socket, size_t limit, struct parcel *out);

/* Answers a request: with `json` if `result` is no failure, else with the latest error. */
int packet_answer(int socket, int result, json_t *json, const int *fds, size_t fd_count);

/* Turns the failure in an answer into ours. */
int packet_failure(const json_t *answer);

/* A member of an object, or 0 where it is missing, negative or no integer. */
static inline uint64_t json_count(const json_t *object, const char *key)
{
    json_int_t value = json_integer_value(json_object_get(object, key));

    return value > 0 ? value : 0;
}

static inline bool json_flag(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

#define JSON_EACH(item, array)                                                                     \
    for (size_t item##_at = 0, item##_open = 0;                                                    \
         !item##_open && item##_at < json_array_size(array); item##_at++)                          \
        for (json_t *item = json_array_get(array, item##_at); (item##_open = !item##_open);)
