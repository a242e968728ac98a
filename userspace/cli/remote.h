/* What the verbs that go through the agent share. */
#pragma once

#include "api/client.h"
#include "base/event.h"
#include "cli/options.h"
#include "ipc/message.h"

/* The options as a Policy of the API. Files are read here, with the caller's rights. */
int remote_policy(struct options *options, const struct caller *caller, json_t **out);

/* Gives a Sandbox of the API the members that it lacks for having their defaults. */
int remote_complete(json_t *sandbox);

int remote_remove(struct client *client, const char *id);

/* Copies a file or folder of the host to `target` in the workspace. `summary` may be null. */
int remote_copy_in(struct client *client, const char *sandbox, const char *source,
                   const char *target, json_t **summary);
