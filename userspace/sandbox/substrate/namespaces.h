/*
 * What every substrate starts with: one child of the supervisor, in the sandbox's cgroups and in
 * namespaces of its own, under the sandbox's user. It has capabilities there, and none on the host.
 */
#pragma once

#include "sandbox/sandbox.h"

struct namespaces {
    struct identity inside; /* what the sandbox's user is called in the user namespace */
    int deferred;           /* namespaces that the body makes, by calling namespaces_complete() */
    const struct limits *limits; /* null, or set before the child goes on */
    /* Runs in the child, and returns only on failure. `trees` is for struct tree_plan. */
    int (*body)(const struct sandbox *sandbox, const int *trees, int channel, const void *context);
    const void *context;
};

/* Sets the sandbox's `init` to the child. A failure in the child comes over the channel. */
int namespaces_start(struct sandbox *sandbox, const struct namespaces *namespaces);

/*
 * Starts another child in the namespaces of the first, which must have deferred none, and kills all
 * else that is there. It sets the sandbox's channel, and `entered` to a process that ends with the
 * child.
 */
int namespaces_enter(struct sandbox *sandbox, const struct namespaces *namespaces,
                     struct helper *entered);

/* Makes the deferred namespaces for the calling thread, names the host and brings loopback up. */
int namespaces_complete(const struct namespaces *namespaces);

/* For a struct tree_plan. */
static inline const int *namespaces_layers(const struct sandbox *sandbox)
{
    return sandbox->layers.merged < 0 ? NULL : &sandbox->layers.merged;
}

/* The path of the home if a snapshot has to read it apart, and else an empty one. */
static inline const char *namespaces_own_home(const struct plan *plan)
{
    return plan_has_private(plan, plan->resolved.home) ? plan->resolved.home : "";
}

/* Opens the folders of enum own_folder that are there, in the sandbox's root at `root_path`. */
void namespaces_add_folders(const struct plan *plan, const char *root_path, struct frame *frame);

struct blob namespaces_init_program(void);
