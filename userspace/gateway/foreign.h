/* Finds a credential in a request's headers that is not the sandbox's own, for `only`. */
#pragma once

#include "gateway/secret.h"

/* What a sandbox was given for one host. */
struct own_credentials {
    VEC(const struct secret *) secrets;
    strings placeholders;
};

/* Gives the name of the first such header, or null. It looks at no secret's value. */
int foreign_find(const struct own_credentials *own, const struct flow *request, const char **name);
