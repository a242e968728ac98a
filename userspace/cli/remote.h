/* What the verbs that go through the agent share. */
#pragma once

#include "api/client.h"
#include "base/event.h"
#include "cli/options.h"
#include "ipc/message.h"

/* The options as a Policy of the API. Files are read here, with the caller's rights. */
int remote_policy(struct options *options, const struct caller *caller, json_t **out);

/* Gives `object` the members that it lacks for having their defaults, and takes over `defaults`. */
int remote_fill(json_t *object, json_t *defaults);

/* The same for a Sandbox of the API, whose labels become an object. */
int remote_complete(json_t *sandbox);

/* A list of the API's Process, each of them complete. */
int remote_processes(struct client *client, const char *id, json_t **out);

int remote_remove(struct client *client, const char *id);

/* Sends the next message of a CopyIn, and waits until it has gone. */
int remote_send_chunk(struct client *client, const char *id, Bailey__V1__FileChunk *chunk,
                      bool in_place);

/* Copies a file or folder of the host to `target` in a sandbox. `summary` may be null. */
int remote_copy_in(struct client *client, const char *sandbox, const char *source,
                   const char *target, json_t **summary);
