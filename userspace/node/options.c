#include "node/options.h"

#include <getopt.h>

#include "base/text.h"
#include "node/paths.h"

#define AT(member) offsetof(struct node_options, member)
#define ALWAYS_EXEMPT "kube-system,kube-public,kube-node-lease"

static const struct node_option {
    const char *name;
    size_t offset;
    const char *otherwise; /* null for a switch */
    const char *help;
} table[] = {
    {"config", AT(config), "/etc/bailey/config", "the folder of namespaces.yaml and the policies"},
    {"secrets", AT(secrets), "/etc/bailey/secrets",
     "a folder; when it changes, secrets are read again"},
    {"metrics", AT(metrics), "127.0.0.1:9464", "the address and port of /metrics"},
    {"namespace", AT(own_namespace), "bailey", "the agent's own"},
    {"daemon-set", AT(daemon_set), "bailey", "the agent's own"},
    {"exempt", AT(exempt), "", "more namespaces that are never bound, with commas between"},
    {"runtime-handlers", AT(handlers), "",
     "more handlers that heed OCI hooks, with commas between"},
    {"cluster-domain", AT(cluster_domain), "cluster.local", "names below it may be private"},
    {"cri", AT(cri), "/run/containerd/containerd.sock", "the runtime's socket, on the host"},
    {"nri", AT(nri), "/run/nri/nri.sock", "its NRI socket, or off"},
    {"base-runtime-spec", AT(base_spec), NULL, "put the hook in containerd's base_runtime_spec"},
    {"containerd-config", AT(containerd_config), "/etc/containerd/config.toml", "for that"},
    {"restart", AT(restart), "systemctl restart containerd", "what the host's shell then runs"},
    {"log-allowed", AT(log_allowed), NULL, "write the events of what is allowed too"},
    {"uninstall", AT(uninstall), NULL,
     "only delete the DaemonSet, and wait until each node is clean"},
};

static int print_help(void)
{
    puts(
        "Usage: bailey-node [options]\n\nIt enforces policies on the pods of a Kubernetes node.\n");
    ARRAY_EACH (entry, table)
        printf("  --%-18s %s%s%s%s\n", entry->name, entry->help,
               entry->otherwise && *entry->otherwise ? " (" : "", entry->otherwise ?: "",
               entry->otherwise && *entry->otherwise ? ")" : "");
    return 1;
}

static int complete(struct arena *arena, struct node_options *options)
{
    const char *port = strrchr(options->metrics, ':');

    /* A pod's IPv6 address comes with no brackets. */
    if (port && *options->metrics != '[' && port != strchr(options->metrics, ':'))
        NEED(options->metrics = arena_printf(arena, "[%.*s]%s", (int)(port - options->metrics),
                                             options->metrics, port));
    NEED(options->exempt =
             arena_printf(arena, ALWAYS_EXEMPT ",%s,%s", options->own_namespace, options->exempt));
    NEED(options->cri = arena_printf(arena, HOST_ROOT "%s", options->cri));
    if (text_is(options->nri, "off"))
        options->nri = NULL;
    else
        NEED(options->nri = arena_printf(arena, HOST_ROOT "%s", options->nri));
    if (!options->nri && !options->base_spec)
        return fail(
            EINVAL,
            "with neither NRI nor --base-runtime-spec, no container is bound before it starts");
    return 0;
}

int node_options_parse(struct arena *arena, int argc, char **argv, struct node_options *out)
{
    struct option known[COUNT(table) + 3] = {[COUNT(table)] = {"help", 0, NULL, 'h'},
                                             {"version", 0, NULL, 'v'}};

    ARRAY_EACH (entry, table) {
        known[entry - table] = (struct option){.name = entry->name, .has_arg = !!entry->otherwise};
        if (entry->otherwise)
            *(const char **)((char *)out + entry->offset) = entry->otherwise;
    }
    opterr = 0;
    for (int found, index = 0; (found = getopt_long(argc, argv, "+h", known, &index)) >= 0;) {
        if (found == 'h')
            return print_help();
        if (found == 'v')
            return puts("bailey-node " BAILEY_VERSION), 1;
        if (found != 0)
            return fail(EINVAL, "%s is unknown, or needs a value; see --help", argv[optind - 1]);
        void *member = (char *)out + table[index].offset;
        if (table[index].otherwise)
            *(const char **)member = optarg;
        else
            *(bool *)member = true;
    }
    return optind < argc ? fail(EINVAL, "it takes only options, and not '%s'", argv[optind])
                         : complete(arena, out);
}
