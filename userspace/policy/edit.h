/* Adds a rule to the text of a policy file, and leaves the rest as its author wrote it. */
#pragma once

#include "base/arena.h"

/*
 * Gives `text` with `rule` in net.allow, or as it is if the rule is there. The result is never
 * shorter, and is checked to be the same document but for that item. `rule` is printable ASCII with
 * no quote or backslash, and `name` is the file's, for errors.
 */
int policy_text_allow(struct arena *arena, const char *name, struct blob text, const char *rule,
                      struct blob *out);
