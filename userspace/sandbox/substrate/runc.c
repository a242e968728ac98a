/* The runc substrate. The container shares the sandbox's network namespace, and its cgroups. */
#include <sys/stat.h>

#include "sandbox/substrate/runtime.h"
#include "sandbox/substrate/runtime_version.h"
#include "sandbox/substrate/substrate.h"

/* The runtime's parent and the init. */
#define OWN_PIDS 2

/* With /dev given as a bind mount, runc makes no devices of its own there. */
static int describe(const struct runtime *runtime, const struct sandbox *sandbox, json_t *spec)
{
    json_t *more =
        json_pack("{s[{ss ss ss s[sss]} o] s{s[{ss} {ss} {ss} {ss}]}}", "mounts", "destination",
                  "/proc", "type", "proc", "source", "proc", "options", "nosuid", "nodev", "noexec",
                  runtime_bind_mount("/dev", NULL, NULL), "linux", "namespaces", "type", "pid",
                  "type", "mount", "type", "ipc", "type", "uts");

    (void)runtime;
    (void)sandbox;
    NEED(json_object_update_new(spec, more) == 0);
    return 0;
}

/* runc must find cgroups. It cannot write these, so the container stays in the sandbox's. */
static const struct mount stage[] = {
    {.kind = MOUNT_CGROUP, .path = "/sys/fs/cgroup", .type = S_IFDIR},
    {0},
};

static const struct runtime runc = {
    .name = "runc",
    .options = {"--rootless=true"},
    .run_options = (const char *const[]){"--no-new-keyring", NULL},
    .stage = stage,
    .describe = describe,
};

static int launch(struct sandbox *sandbox)
{
    const char *program;

    TRY(runtime_find(sandbox->plan, &program));
    return runtime_launch(sandbox, &runc, program);
}

static int await(struct sandbox *sandbox)
{
    return runtime_await(sandbox, &runc, OWN_PIDS);
}

const struct substrate runc_substrate = {.launch = launch, .await = await};
