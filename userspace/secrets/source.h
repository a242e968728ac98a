/* Fetches the value of one secret. No error holds any of it. */
#pragma once

#include "netrules/secret_source.h"
#include "secrets/vault.h"

/* For any source but a login. */
int source_fetch(struct vault *vault, const struct secret_source *source, const char **value);

/* Gives a copy without the white space around it, if a header can carry that. */
int source_check_value(struct arena *arena, struct blob raw, const char **value);
