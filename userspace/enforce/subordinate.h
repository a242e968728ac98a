/* The ids that a sandbox has beside its own, for the other users of an image. */
#pragma once

#include "enforce/id_map.h"

/* For a sandbox of root's. Blocks are few, so sandboxes may share one; they never share `own`. */
struct subordinate_ids subordinate_ids_of_sandbox(struct identity own);

/* An ordinary user's, from /etc/subuid and /etc/subgid. Having none, or no newuidmap, is no error.
 */
int subordinate_ids_find(const struct caller *caller, struct subordinate_ids *out);

/* The longest range that `text` lends to the user with that name or number. Returns its length. */
unsigned subordinate_range_parse(const char *text, const char *name, uid_t uid, unsigned *first);
