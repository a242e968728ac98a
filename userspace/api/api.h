/* What the agent and its clients agree on, beside agent.proto. */
#pragma once

#include "api/agent.pb-c.h"

#define API_PATH "/bailey.v1.Agent/"
#define API_SOCKET "/run/baileyd/api.sock"
#define API_MESSAGE_MAX (4 << 20)
#define API_CHUNK_SIZE 65536
#define API_POLICY_NAME_SIZE 64

/* How the failure begins for a policy that is not installed, among all that can be NOT_FOUND. */
#define API_NO_POLICY "no policy "

#define DESCRIPTOR(name) (&bailey__v1__##name##__descriptor)

/* The method of that name in the service, or null. */
static inline const ProtobufCMethodDescriptor *api_method(const char *name)
{
    return protobuf_c_service_descriptor_get_method_by_name(DESCRIPTOR(agent), name);
}
