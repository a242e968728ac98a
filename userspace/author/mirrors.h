/* The package mirrors that a user's own tools are set to use. No tool is run to find out. */
#pragma once

#include "base/caller.h"
#include "policy/policy.h"

/* The last value of a key in an INI, TOML or NAME=VALUE text, or null. A section may be null. */
int settings_lookup(struct arena *arena, const char *text, const char *section, const char *key,
                    const char **out);

struct mirror {
    const char *url;  /* without a user name or password, and as the sandbox reaches it */
    const char *rule; /* for net.allow */
    bool had_login;
};

/* Returns 0 for what is not an HTTP URL, such as "direct" or a folder. Else 1. */
int mirror_parse(struct arena *arena, const char *text, bool reads_only, struct mirror *out);

/* For each of the policy's presets, allows its mirrors and tells the tool inside of them. */
int mirrors_add(struct policy *policy, const struct caller *caller, strings *notes);
