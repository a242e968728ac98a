/* A caller. A uid from the socket, a key and a sandbox's token are the ways to prove to be one. */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "daemon/key_file.h"
#include "sandbox/identity.h"

enum principal_scope {
    SCOPE_ALL,
    SCOPE_SANDBOX, /* the commands, files and ports of one sandbox */
    SCOPE_PORTS,  /* its ports; and making and ending contexts, for which E2B's SDK sends no more */
    SCOPE_PUBLIC, /* only its ports, for as long as they are public */
};

struct principal {
    uint32_t name;  /* a sandbox's "owner", and the audit log's "caller" */
    bool trusted;   /* it may ask for any policy, and sees every sandbox */
    uid_t account;  /* in whose cgroups its processes are */
    uint64_t quota; /* of sandboxes */

    /* These are empty for a local user. */
    char key_name[CALLER_NAME_SIZE], key_hash[KEY_HASH_SIZE];
    enum principal_scope scope;
    char sandbox[SANDBOX_ID_SIZE];
};

/* The members that name a caller in the audit log. Null when out of memory. */
static inline json_t *principal_to_json(const struct principal *principal)
{
    static const char *const ways[] = {NULL, "access-token", "traffic-token", "public-port"};

    return json_pack("{sI ss* ss*}", "caller", (json_int_t)principal->name, "caller_name",
                     *principal->key_name ? principal->key_name : NULL, "through",
                     ways[principal->scope]);
}
