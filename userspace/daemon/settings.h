/* baileyd's options. One table drives parsing and help. */
#pragma once

#include "base/caller.h"
#include "plan/host.h"
#include "telemetry/audit.h"

/* Of memory, processes or CPU: an amount in the unit of its limit, or a percentage. */
struct share {
    uint64_t value;
    bool is_percent;
    bool is_given; /* by the operator */
};

/* Paths are absolute, and times are in milliseconds. */
struct settings {
    const char *socket, *state, *policies;
    const char *metrics;       /* an address and port, or "off" */
    const char *levels, *warm; /* names, divided by commas */
    uint64_t pool_min, pool_max, pool_idle;
    uint64_t quota, bind_quota, snapshot_quota, sandboxes_max;
    struct share total[CONTROLLER_COUNT], each[CONTROLLER_COUNT];
    uint64_t idle_timeout, lifetime, start_timeout, patience;
    struct audit_settings audit;
    uint64_t drain; /* or 0 */

    /* Each may be null. */
    const char *http, *keys, *tls_certificate, *tls_key, *replicas, *replica;
    const char *new_key, *rights, *revoked_key; /* for an edit of the keys, and no agent */
    bool behind_proxy;
};

/* Returns 1 if it has printed the help or the version, and there is nothing more to do. */
int settings_parse(struct arena *arena, const struct caller *caller, char **words,
                   struct settings *out);
