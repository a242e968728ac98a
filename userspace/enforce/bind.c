#include "enforce/bind.h"

#include <bpf/bpf.h>
#include <linux/membarrier.h>
#include <sys/param.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "enforce/cgroup.h"

/* Enough for most policies, so that a slot's table is seldom replaced. */
#define TABLE_PAGES_MIN 128U

/* Slots are tried one by one up to this, and then the owners are listed. */
#define FEW_SLOTS 64

/* The lowest slot from FEW_SLOTS on that seems to have no owner. */
static uint32_t skip_owned_slots(const struct programs *programs)
{
    SCOPED_FREE uint32_t *slots = malloc(BLY_SLOTS * sizeof(*slots));
    SCOPED_FREE uint64_t *owners = malloc(BLY_SLOTS * sizeof(*owners));
    SCOPED_FREE bool *owned = calloc(BLY_SLOTS, sizeof(*owned));
    uint32_t count = BLY_SLOTS, slot = FEW_SLOTS;

    /* ENOENT says that it has listed them all. */
    if (!slots || !owners || !owned ||
        (bpf_map_lookup_batch(programs->maps[MAP_OWNERS], NULL, &(uint32_t){0}, slots, owners,
                              &count, NULL) < 0 &&
         errno != ENOENT))
        return slot;
    while (count)
        owned[slots[--count] % BLY_SLOTS] = true;
    while (slot < BLY_SLOTS - 1 && owned[slot])
        slot++;
    return slot;
}

/* The lowest is taken, since a slot that has been used keeps its maps. */
static int claim_slot(struct binding *binding, const struct programs *programs)
{
    uint64_t none = 0;

    for (uint32_t slot = 0; slot < BLY_SLOTS; slot++) {
        if (slot == FEW_SLOTS)
            slot = skip_owned_slots(programs);
        if (bpf_map_update_elem(programs->maps[MAP_OWNERS], &slot, &binding->entry.cgroup,
                                BPF_NOEXIST) == 0) {
            binding->programs = programs;
            binding->entry.layout.slot = slot;
            if (bpf_map_update_elem(programs->maps[MAP_LOST], &slot, &none, BPF_ANY) < 0)
                break;
            return 0;
        }
        if (errno != EEXIST)
            break;
    }
    if (errno == EEXIST || errno == E2BIG)
        return fail(ENOSPC, "this host already has the most sandboxes possible, %d", BLY_SLOTS);
    return fail_errno("cannot take a slot in the kernel's maps");
}

/* The map that an earlier binding left in this slot, if it is large enough; else -1. */
static int reuse_map(const struct binding *binding, enum map_id outer, uint32_t entries)
{
    struct bpf_map_info info = {0};
    uint32_t id, size = sizeof(info);

    if (bpf_map_lookup_elem(binding->programs->maps[outer], &binding->entry.layout.slot, &id) < 0)
        return -1;
    SCOPED_FD fd = bpf_map_get_fd_by_id(id);
    if (fd < 0 || bpf_obj_get_info_by_fd(fd, &info, &size) < 0 || info.max_entries < entries)
        return -1;
    return fd_take(&fd);
}

/* Takes over `made`, and returns it once it is in the slot. */
static int install_map(const struct binding *binding, enum map_id outer, int made)
{
    SCOPED_FD fd = made;

    if (fd < 0 || bpf_map_update_elem(binding->programs->maps[outer], &binding->entry.layout.slot,
                                      &fd, BPF_ANY) < 0)
        return fail_errno("cannot make a kernel map for the sandbox");
    return fd_take(&fd);
}

static int write_table(const struct binding *binding, const struct bly_table *table)
{
    LIBBPF_OPTS(bpf_map_create_opts, inner, .map_flags = BPF_F_INNER_MAP);
    SCOPED_FD fd = reuse_map(binding, MAP_TABLES, table->page_count);
    uint32_t count = table->page_count;

    if (fd < 0)
        TRY(fd = install_map(binding, MAP_TABLES,
                             bpf_map_create(BPF_MAP_TYPE_ARRAY, "bailey_table", sizeof(uint32_t),
                                            sizeof(union bly_page), MAX(count, TABLE_PAGES_MIN),
                                            &inner)));
    SCOPED_FREE uint32_t *keys = calloc(count, sizeof(*keys));
    NEED(keys);
    for (uint32_t page = 0; page < count; page++)
        keys[page] = page;
    if (bpf_map_update_batch(fd, keys, table->pages, &count, NULL) < 0)
        return fail_errno("cannot write the policy into the kernel");
    return 0;
}

static int fill_slot(struct binding *binding, const struct programs *programs,
                     const struct bly_table *table)
{
    TRY(claim_slot(binding, programs));
    TRY(write_table(binding, table));
    binding->ring = reuse_map(binding, MAP_RINGS, BLY_RING_BYTES);
    if (binding->ring < 0)
        TRY(binding->ring = install_map(
                binding, MAP_RINGS,
                bpf_map_create(BPF_MAP_TYPE_RINGBUF, "bailey_events", 0, 0, BLY_RING_BYTES, NULL)));
    return 0;
}

/* Gives `made` to the caller if `result` is a success, and otherwise frees its slot. */
static int hand_over(int result, struct binding *made, struct binding *out)
{
    if (result < 0)
        binding_retire(made);
    else
        *out = *made;
    return result;
}

int binding_prepare(const struct programs *programs, int cgroup, const struct bly_table *table,
                    uint32_t flags, struct binding *out)
{
    struct binding binding = {.entry = {.layout = table->layout, .flags = flags}, .ring = -1};
    uint64_t id;

    TRY(cgroup_id(cgroup, &id));
    binding.entry.cgroup = id;
    int result = fill_slot(&binding, programs, table);
    if (result == 0 && flags & (BLY_BIND_NET | BLY_BIND_CONTAINER))
        result = programs_attach_net(programs, cgroup, flags & BLY_BIND_CONTAINER);
    return hand_over(result, &binding, out);
}

int binding_set_table(struct binding *binding, const struct bly_table *table)
{
    uint32_t slot = binding->entry.layout.slot;

    binding->entry.layout = table->layout;
    binding->entry.layout.slot = slot;
    return write_table(binding, table);
}

/* Makes the LSM programs forget which cgroups they found unbound. */
static int change_epoch(const struct programs *programs)
{
    uint64_t epoch;

    if (getrandom(&epoch, sizeof(epoch), 0) != sizeof(epoch) ||
        bpf_map_update_elem(programs->maps[MAP_EPOCH], &(uint32_t){0}, &epoch, BPF_ANY) < 0)
        return fail_errno("cannot put the binding in force");
    return 0;
}

static int write_entry(const struct binding *binding, uint64_t condition)
{
    if (bpf_map_update_elem(binding->programs->maps[MAP_BINDINGS], &binding->entry.cgroup,
                            &binding->entry, condition) < 0)
        return fail_errno("cannot bind the policy to the cgroup");
    return change_epoch(binding->programs);
}

int binding_arm(const struct binding *binding)
{
    return write_entry(binding, BPF_ANY);
}

int binding_arm_first(const struct binding *binding)
{
    return write_entry(binding, BPF_NOEXIST);
}

/* Either call waits for an RCU grace period; a kernel with nohz_full refuses the first. */
static void wait_for_readers(const struct binding *binding)
{
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_GLOBAL, 0, 0) < 0)
        bpf_map_update_elem(binding->programs->maps[MAP_RINGS], &binding->entry.layout.slot,
                            &binding->ring, BPF_ANY);
}

/* Arming can fail after its write, so a failure puts back the entry that was in force. */
static int replace_entry(const struct binding *binding)
{
    int bindings = binding->programs->maps[MAP_BINDINGS];
    struct bly_binding before;

    if (bpf_map_lookup_elem(bindings, &binding->entry.cgroup, &before) < 0)
        return fail_errno("cannot read the cgroup's binding");
    int result = binding_arm(binding);
    if (result < 0)
        bpf_map_update_elem(bindings, &before.cgroup, &before, BPF_EXIST);
    wait_for_readers(binding);
    return result;
}

int binding_supersede(const struct binding *old, const struct bly_table *table, struct binding *out)
{
    struct binding binding = {.entry = old->entry, .ring = -1};

    binding.entry.layout = table->layout;
    int result = fill_slot(&binding, old->programs, table);
    return hand_over(result ?: replace_entry(&binding), &binding, out);
}

static bool may_be_in_force(const struct programs *programs, const struct bly_binding *entry)
{
    struct bly_binding found;

    if (bpf_map_lookup_elem(programs->maps[MAP_BINDINGS], &entry->cgroup, &found) < 0)
        return errno != ENOENT;
    return found.layout.slot == entry->layout.slot;
}

/* A slot that is not freed now is collected once its cgroup has gone. */
void binding_retire(struct binding *old)
{
    const struct programs *programs = TAKE(old->programs);

    fd_close(&old->ring);
    if (programs && !may_be_in_force(programs, &old->entry))
        bpf_map_delete_elem(programs->maps[MAP_OWNERS], &old->entry.layout.slot);
}

bool binding_exists(const struct programs *programs, uint64_t cgroup)
{
    struct bly_binding entry;

    return bpf_map_lookup_elem(programs->maps[MAP_BINDINGS], &cgroup, &entry) == 0;
}

int binding_adopt(const struct programs *programs, uint64_t cgroup, struct binding *out)
{
    struct binding binding = {.programs = programs};

    if (bpf_map_lookup_elem(programs->maps[MAP_BINDINGS], &cgroup, &binding.entry) < 0 ||
        (binding.ring = reuse_map(&binding, MAP_RINGS, BLY_RING_BYTES)) < 0)
        return fail_errno("cannot take over the cgroup's binding");
    /* Whoever wrote it may have been killed before the next step. */
    int result = change_epoch(programs);
    if (result < 0)
        fd_close(&binding.ring);
    else
        *out = binding;
    return result;
}

bool binding_has_slot(const struct binding *binding)
{
    uint64_t owner;

    return binding->programs &&
           bpf_map_lookup_elem(binding->programs->maps[MAP_OWNERS], &binding->entry.layout.slot,
                               &owner) == 0 &&
           owner == binding->entry.cgroup;
}

uint64_t binding_lost_events(const struct binding *binding)
{
    uint64_t count = 0;

    if (binding->programs)
        bpf_map_lookup_elem(binding->programs->maps[MAP_LOST], &binding->entry.layout.slot, &count);
    return count;
}

/* The binding goes first: its slot must not be written while anything can still read it. */
static int release(const struct programs *programs, uint64_t cgroup, uint32_t slot)
{
    if ((bpf_map_delete_elem(programs->maps[MAP_BINDINGS], &cgroup) < 0 && errno != ENOENT) ||
        bpf_map_delete_elem(programs->maps[MAP_OWNERS], &slot) < 0)
        return fail_errno("cannot remove the sandbox's binding");
    return 0;
}

int binding_release(struct binding *binding)
{
    const struct programs *programs = TAKE(binding->programs);

    if (!programs)
        return 0;
    fd_close(&binding->ring);
    return release(programs, binding->entry.cgroup, binding->entry.layout.slot);
}

/* Releases the slots of cgroup `only`, or with 0 of removed cgroups. Returns how many remain. */
static int release_slots(const struct programs *programs, uint64_t only, int mount)
{
    int owners = programs->maps[MAP_OWNERS], remaining = 0;
    uint32_t slot, next;
    uint64_t cgroup;

    for (bool more = bpf_map_get_next_key(owners, NULL, &next) == 0; more;) {
        slot = next;
        more = bpf_map_get_next_key(owners, &slot, &next) == 0;
        if (bpf_map_lookup_elem(owners, &slot, &cgroup) < 0)
            continue;
        if (only ? cgroup != only : cgroup_exists(mount, cgroup))
            remaining++;
        else
            TRY(release(programs, cgroup, slot));
    }
    return remaining;
}

int bindings_drop(const struct programs *programs, uint64_t cgroup)
{
    return release_slots(programs, cgroup, -1);
}

int bindings_collect(const struct programs *programs, const char *cgroup_mount)
{
    SCOPED_FD mount = open(cgroup_mount, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (mount < 0)
        return fail_errno("cannot open %s", cgroup_mount);
    return release_slots(programs, 0, mount);
}

uint64_t bindings_count(const struct programs *programs)
{
    int owners = programs->maps[MAP_OWNERS];
    uint64_t used = 0;
    uint32_t slot;

    for (const uint32_t *last = NULL;
         owners >= 0 && used < BLY_SLOTS && bpf_map_get_next_key(owners, last, &slot) == 0;
         last = &slot)
        used++;
    return used;
}
