/* What the agent and its clients agree on, beside agent.proto. */
#pragma once

#include "api/agent.pb-c.h"

#define API_PATH "/bailey.v1.Agent/"
#define API_SOCKET "/run/baileyd/api.sock"
#define API_MESSAGE_MAX (4 << 20)
#define API_CHUNK_SIZE 65536

#define DESCRIPTOR(name) (&bailey__v1__##name##__descriptor)

/* The method of that name in the service, or null. */
static inline const ProtobufCMethodDescriptor *api_method(const char *name)
{
    return protobuf_c_service_descriptor_get_method_by_name(DESCRIPTOR(agent), name);
}
