/*
 * Work on layers is done by a child process that owns their files: it has capabilities in a user
 * namespace with their ids, and none on the host.
 */
#pragma once

#include "enforce/id_map.h"
#include "ipc/message.h"

struct layer_owner {
    const struct caller *caller;
    struct id_map map;
    int userns;
};

/*
 * The ids of stored layers, with the image's root as id 0 inside. Root's have a block that no
 * account has. An ordinary user's are their own, and `with_others` adds their subordinate ids.
 */
int owner_of_store(const struct caller *caller, bool with_others, struct id_map *out);

/* Whatever the result, close it afterwards. */
int owner_open(const struct caller *caller, struct id_map map, struct layer_owner *out);
void owner_close(struct layer_owner *owner);

#define SCOPED_OWNER SCOPED(owner_close) struct layer_owner

/* It runs in the child, and may fill in an answer. */
typedef int owner_work(void *context, struct message *answer);

/* Waits for the work, whose failure becomes the caller's. `answer` may be null. */
int owner_call(const struct layer_owner *owner, owner_work *work, void *context,
               struct message *answer);
