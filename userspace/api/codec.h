/*
 * Between the API's messages and JSON objects with the same member names, which is how they travel
 * among our own processes. Fields of bytes are left out, for the caller to handle. So are fields
 * that have their default, and members that the message lacks.
 */
#pragma once

#include <jansson.h>

#include "api/api.h"
#include "base/arena.h"

/* Refuses a string with a NUL in it, and a message that would take much more memory than bytes. */
int message_unpack(struct arena *arena, const ProtobufCMessageDescriptor *type, const uint8_t *data,
                   size_t size, ProtobufCMessage **out);

/* A string that is not UTF-8 is refused. */
int message_to_json(const ProtobufCMessage *message, json_t **out);

/* The message borrows the object's strings. Null when out of memory. */
void *message_from_json(struct arena *arena, const ProtobufCMessageDescriptor *type,
                        const json_t *json);
