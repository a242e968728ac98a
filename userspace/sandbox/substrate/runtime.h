/*
 * What the substrates that use an OCI runtime share.
 *
 * The runtime never runs on the host itself. The sandbox's first process, the runtime's parent,
 * builds the sandbox's root as the native substrate does, below a stage that holds only the bundle
 * and the system's programs, and runs the runtime there. So the runtime has no privilege, its state
 * lies on a private tmpfs, and ending the runtime's parent ends all that it started.
 */
#pragma once

#include <jansson.h>

#include "sandbox/sandbox.h"

#define STAGE_ROOT "/bundle/root"
#define STAGE_HELPERS "/helpers" /* first on the runtime's PATH */
#define STAGE_CONSOLE "/tmp/console"

struct runtime {
    const char *name;
    const char *options[8];         /* before "run"; they end with null */
    const char *const *run_options; /* after it */
    const struct mount *stage;      /* further mounts; they end with one that has no path */
    /* Completes the specification, which has its process and its root. */
    int (*describe)(const struct runtime *runtime, const struct sandbox *sandbox, json_t *spec);
    /* In the process that becomes the runtime; may be null. */
    int (*prepare)(const struct runtime *runtime, const struct sandbox *sandbox);
    unsigned id;         /* its user and group in the sandbox's user namespace */
    bool has_console;    /* it sends a terminal to STAGE_CONSOLE */
    bool remounts_root;  /* without noexec, nosuid and nodev, which it has no right to take off */
    const char *preload; /* the sandbox's /etc/ld.so.preload, or null */
    unsigned release;    /* for the two functions */
};

/* `program` is from runtime_find(). */
int runtime_launch(struct sandbox *sandbox, const struct runtime *runtime, const char *program);

/* The limits come last, since a runtime takes more to start than to run. */
int runtime_await(struct sandbox *sandbox, const struct runtime *runtime, uint64_t own_pids);

/* Does both again, in the namespaces and on the mounts that the first runtime had. */
int runtime_restart(struct sandbox *sandbox, const struct runtime *runtime, uint64_t own_pids);

/* A mount that shows the sandbox's root at `path` again. `options` are two words. */
json_t *runtime_bind_mount(const char *path, const char *access, const char *exec);
