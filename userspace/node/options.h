/* bailey-node's options. The chart sets them. */
#pragma once

#include "base/arena.h"

struct node_options {
    const char *config, *secrets; /* folders */
    const char *metrics;          /* an address and a port */
    const char *own_namespace, *daemon_set;
    const char *exempt;   /* namespaces, divided by commas */
    const char *handlers; /* likewise, runtime handlers that are taken to heed the hook */
    const char *cluster_domain;
    const char *cri,
        *nri; /* sockets, by the paths at which this process finds them; nri may be null */
    const char *containerd_config, *restart; /* on the host */
    bool base_spec, log_allowed, uninstall;
};

/* Returns 1 if it has printed the help or the version, and there is nothing more to do. */
int node_options_parse(struct arena *arena, int argc, char **argv, struct node_options *out);
