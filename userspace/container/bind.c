#include "container/bind.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "enforce/cgroup.h"

/* The kernel programs use the outermost binding, so another at or below it would do nothing. */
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

int container_watch(struct bound_container *bound, int cgroup)
{
    TRY(cgroup_id(cgroup, &bound->cgroup));
    bound->presence = openat(cgroup, "cgroup.events", O_RDONLY | O_CLOEXEC);
    return bound->presence < 0 ? fail_errno("cannot watch its cgroup") : 0;
}

static int apply_filter(void *filter)
{
    return packet_filter_apply(filter);
}

int container_filter_links(const struct bound_container *bound, struct container_info *info)
{
    info->packet_filter.programs = &bound->machine->programs;
    return in_network_of(info->host, apply_filter, &info->packet_filter);
}

static int open_events(struct bound_container *bound)
{
    return bound->sink ? kernel_events_open(&bound->events, &bound->binding,
                                            bound->planned.plan.policy, bound->sink)
                       : 0;
}

/*
 * Binds a cgroup that has no binding. `created` is its container if that cannot be running yet.
 * Only then are the network programs attached here, as they refuse all traffic until it is armed.
 */
static int bind_first(struct bound_container *bound, int cgroup, struct bly_binding terms,
                      const struct container_info *created)
{
    struct binding *binding = &bound->binding;

    TRY(binding_prepare(&bound->machine->programs, cgroup, &bound->planned.plan.table,
                        created ? terms.flags : 0, binding));
    terms.cgroup = bound->cgroup;
    terms.layout = binding->entry.layout;
    binding->entry = terms;
    int result = created ? open_events(bound) : 0;
    if (result == 0 && created && created->own_kernel)
        result = packet_filter_guard(&created->packet_filter, binding);
    if (result == 0)
        result = binding_arm_first(binding);
    if (result < 0)
        binding_retire(binding);
    return result;
}

static int bind_locked(struct bound_container *bound, struct policy *policy,
                       struct container_info *info)
{
    const struct machine *machine = bound->machine;

    TRY(container_inspect(info, machine->hierarchy.mount));
    bool needs_tc = container_needs_tc(info, &machine->host);
    if (needs_tc)
        TRY(container_survey_links(info));
    TRY(container_plan(policy, info, &machine->host, &bound->planned));
    TRY(container_watch(bound, info->cgroup));
    TRY(check_unbound(bound, info->cgroup));
    if (needs_tc && !info->own_kernel)
        TRY(container_filter_links(bound, info));
    uint32_t flags = bound->planned.flags | (bound->sink ? BLY_BIND_REPORT_ALLOWED : 0);
    return bind_first(bound, info->cgroup,
                      (struct bly_binding){.flags = flags, .runtime_mounts = info->runtime_mounts},
                      info);
}

int container_bind(struct bound_container *bound, struct policy *policy,
                   struct container_info *info)
{
    int result = bind_locked(bound, policy, info);

    pins_unlock(&bound->machine->state);
    container_info_close(info);
    if (result < 0)
        bound_container_close(bound);
    return result;
}

static int supersede(struct bound_container *bound, struct bound_container *old,
                     struct bly_binding terms)
{
    struct binding before = old->binding;

    /* The tasks that have entered since the cgroup was first bound keep their marks. */
    terms.entered_before = before.entry.entered_before;
    terms.layout = before.entry.layout;
    before.entry = terms;
    TRY(binding_supersede(&before, &bound->planned.plan.table, &bound->binding));
    while (kernel_events_read(&old->events))
        continue;
    *bound->lost += old->events.lost + binding_lost_events(&old->binding);
    kernel_events_close(&old->events);
    binding_retire(&old->binding);
    return 0;
}

/* The old binding's ring is read first: it has what was denied while no process was watching. */
static int take_over(struct bound_container *bound, struct bly_binding terms)
{
    SCOPED(bound_container_close)
    struct bound_container left = BOUND_CONTAINER(.sink = bound->sink, .planned = bound->planned);

    TRY(binding_adopt(&bound->machine->programs, bound->cgroup, &left.binding));
    TRY(open_events(&left));
    return supersede(bound, &left, terms);
}

int container_rebind(struct bound_container *bound, struct bound_container *old, int cgroup,
                     struct bly_binding terms)
{
    int result;

    terms.cgroup = bound->cgroup;
    terms.flags |= BLY_BIND_REPORT_ALLOWED;
    TRY(pins_lock(&bound->machine->state));
    if (old && old->cgroup == bound->cgroup && binding_has_slot(&old->binding))
        result = supersede(bound, old, terms);
    else if (binding_exists(&bound->machine->programs, bound->cgroup))
        result = take_over(bound, terms);
    else
        result = bind_first(bound, cgroup, terms, NULL);
    pins_unlock(&bound->machine->state);
    return result < 0 ? result : open_events(bound);
}

/* This cannot wait for the cgroup's removal, because crun first waits for a hook's children. */
bool container_has_ended(const struct bound_container *bound)
{
    char text[128] = "";

    if (pread(bound->presence, text, sizeof(text) - 1, 0) < 0)
        return errno == ENODEV;
    return strstr(text, "populated 0");
}

void bound_container_close(struct bound_container *bound)
{
    kernel_events_close(&bound->events);
    fd_close(&bound->presence);
    fd_close(&bound->binding.ring);
}

static int tend_locked(struct bound_container *bound)
{
    bool gone = container_has_ended(bound);

    /* Another process saw the cgroup go first, and the slot may be another sandbox's by now. */
    if (!binding_has_slot(&bound->binding))
        bound->binding.programs = NULL;
    else if (kernel_events_read(&bound->events) || !gone)
        return 1;
    *bound->lost += bound->events.lost + binding_lost_events(&bound->binding);
    bound_container_close(bound);
    return binding_release(&bound->binding);
}

int container_tend(struct bound_container *bound)
{
    TRY(pins_lock(&bound->machine->state));
    int result = tend_locked(bound);
    pins_unlock(&bound->machine->state);
    return result;
}
