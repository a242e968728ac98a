/* A caller, with its rights and its quota. A uid from the socket is one way to prove to be one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct principal {
    uint32_t name;  /* a sandbox's "owner", and the audit log's "caller" */
    bool trusted;   /* it may ask for any policy, and sees every sandbox */
    uid_t account;  /* in whose cgroups its processes are */
    uint64_t quota; /* of sandboxes */
};
