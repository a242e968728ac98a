#include "container/bind.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "enforce/cgroup.h"
#include "enforce/packet_filter.h"

/* The programs take the outermost binding, so a second one at or below it would do nothing. */
static int check_unbound(const struct bound_container *bound, int cgroup)
{
    SCOPED_FD at = openat(cgroup, ".", O_PATH | O_CLOEXEC);
    const char *mount = bound->machine->hierarchy.mount;
    struct stat top;
    uint64_t id;

    if (stat(mount, &top) < 0)
        return fail_errno("cannot look at %s", mount);
    for (int level = 0; level <= BLY_LEVELS_MAX; level++) {
        TRY(cgroup_id(at, &id));
        if (id == top.st_ino)
            break;
        if (binding_exists(&bound->machine->programs, id))
            return fail(EEXIST, "its cgroup is under a policy already; join the two in one hook, "
                                "with -p for each");
        SCOPED_FD below = fd_take(&at);
        at = openat(below, "..", O_PATH | O_CLOEXEC);
    }
    return 0;
}

static int survey_links(struct arena *arena, struct container *container, int network,
                        struct packet_filter *packet_filter)
{
    if (container->host_network) {
        container->open_link = "it is on the host's network";
        return 0;
    }
    TRY(packet_filter_survey(arena, network, packet_filter));
    container->open_link = packet_filter->open_link;
    return 0;
}

/* `guarded` has the links whose every frame is to be judged, or is null. */
static int put_in_force(struct bound_container *bound, const struct container_handles *handles,
                        const struct packet_filter *guarded, const struct event_sink *sink)
{
    const struct container_plan *planned = &bound->planned;
    struct binding *binding = &bound->binding;

    TRY(binding_prepare(&bound->machine->programs, handles->cgroup, &planned->plan.table,
                        planned->flags | (sink ? BLY_BIND_REPORT_ALLOWED : 0), binding));
    binding->entry.runtime_mounts = handles->runtime_mounts;
    int result = sink ? kernel_events_open(&bound->events, binding, planned->plan.policy, sink) : 0;
    if (result == 0 && guarded)
        result = packet_filter_guard(guarded, binding);
    if (result == 0)
        result = binding_arm_first(binding);
    if (result < 0) {
        kernel_events_close(&bound->events);
        binding_retire(binding);
    }
    return result;
}

static int bind_locked(struct policy *policy, struct container *container,
                       const struct event_sink *sink, struct bound_container *bound)
{
    SCOPED(container_handles_close) struct container_handles handles = CONTAINER_HANDLES_NONE;
    const struct machine *machine = bound->machine;
    struct packet_filter packet_filter = {0};

    TRY(container_inspect(policy->arena, &machine->hierarchy, container, &handles));
    bool needs_tc = container_needs_tc(container, &machine->host);
    if (needs_tc)
        TRY(survey_links(policy->arena, container, handles.network, &packet_filter));
    TRY(container_plan(policy, container, &machine->host, &bound->planned));
    bound->presence = openat(handles.cgroup, "cgroup.events", O_RDONLY | O_CLOEXEC);
    if (bound->presence < 0)
        return fail_errno("cannot watch its cgroup");
    TRY(check_unbound(bound, handles.cgroup));
    if (needs_tc && !container->own_kernel)
        TRY(packet_filter_apply(&packet_filter, &machine->programs));
    return put_in_force(bound, &handles, container->own_kernel ? &packet_filter : NULL, sink);
}

int container_bind(struct machine *machine, struct policy *policy, struct container *container,
                   const struct event_sink *sink, struct bound_container *bound)
{
    *bound = (struct bound_container){.machine = machine, .binding.ring = -1, .presence = -1};
    int result = bind_locked(policy, container, sink, bound);

    pins_unlock(&machine->state);
    if (result < 0)
        fd_close(&bound->presence);
    return result;
}

/* Not the cgroup's removal: crun waits for a hook's children before it does that. */
bool container_has_ended(const struct bound_container *bound)
{
    char text[128] = "";

    if (pread(bound->presence, text, sizeof(text) - 1, 0) < 0)
        return errno == ENODEV;
    return strstr(text, "populated 0");
}

static int let_go(struct bound_container *bound)
{
    kernel_events_close(&bound->events);
    fd_close(&bound->presence);
    fd_close(&bound->binding.ring);
    return binding_release(&bound->binding);
}

static int tend_locked(struct bound_container *bound, uint64_t *lost)
{
    /* Another process saw the cgroup go first, and the slot may be another sandbox's by now. */
    if (!binding_has_slot(&bound->binding)) {
        bound->binding.programs = NULL;
        *lost = bound->events.lost;
        return let_go(bound);
    }
    bool gone = container_has_ended(bound);
    if (kernel_events_read(&bound->events) || !gone)
        return 1;
    *lost = bound->events.lost + binding_lost_events(&bound->binding);
    return let_go(bound);
}

int container_tend(struct bound_container *bound, uint64_t *lost)
{
    TRY(pins_lock(&bound->machine->state));
    int result = tend_locked(bound, lost);
    pins_unlock(&bound->machine->state);
    return result;
}
