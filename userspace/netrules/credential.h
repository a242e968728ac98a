/*
 * What counts as a credential in a request, for a secret with `only`. Each API chooses its own
 * names, so this goes by the words that they use, and errs towards refusing.
 */
#pragma once

#include "base/arena.h"

/* For the name of a header, a cookie or a parameter, which may be percent-encoded. */
bool credential_is_named(struct blob name);

/* Whether `value` is empty or one of `placeholders`. */
bool credential_is_own(struct blob value, const strings *placeholders);

/*
 * Whether a parameter in the query, or after a ';' in the path, holds any other credential.
 * `declared` is a name that counts as a credential's whatever its words are, or null.
 */
bool credential_in_target(const char *target, const char *declared, const strings *placeholders);
