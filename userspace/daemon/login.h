/*
 * Who a key or a token stands for. A token is the start of its key's hash, and a MAC of that hash,
 * its scope and its sandbox under a secret in the state folder. So none is stored, each ends with
 * its key, and the file of --keys is not enough to make one.
 */
#pragma once

#include "daemon/sandbox_entry.h"
#include "daemon/snapshots.h"

/* Reads the secret, or makes it. */
int logins_open(struct manager *manager);

/*
 * `request` has a "key", or a "sandbox" and perhaps its "token". What proves nothing is
 * -EKEYREJECTED. With a token, a sandbox that its key does not have is -ESRCH, whether or not
 * another has it.
 */
int login_check(struct manager *manager, const json_t *request, struct principal *out);

/* Whether the owner still lets anyone reach the sandbox's ports. */
bool login_is_public(const struct manager *manager, const struct sandbox_entry *entry,
                     const struct principal *owner);

request_server login_serve_tokens;
