/* Binds a table to a cgroup in the kernel programs, with no help from whoever made the cgroup. */
#pragma once

#include "binding.h"
#include "enforce/programs.h"
#include "lookup.h"

struct binding {
    const struct programs *programs; /* null when it holds nothing */
    struct bly_binding entry;
    int ring;
};

/*
 * Takes a slot, writes the table into it, and with BLY_BIND_NET or BLY_BIND_CONTAINER attaches the
 * network programs, which refuse everything until the binding is armed.
 */
int binding_prepare(const struct programs *programs, int cgroup, const struct bly_table *table,
                    uint32_t flags, struct binding *out);

/* Gives another table to one that is not armed yet. */
int binding_set_table(struct binding *binding, const struct bly_table *table);

/* Puts the rules in force, in one write. */
int binding_arm(const struct binding *binding);

/* The same for a cgroup that others could bind too. If one has, it is -EEXIST: retire this one. */
int binding_arm_first(const struct binding *binding);
bool binding_exists(const struct programs *programs, uint64_t cgroup);

/* Takes over the binding that a process which has ended left on a cgroup. With none, -ENOENT. */
int binding_adopt(const struct programs *programs, uint64_t cgroup, struct binding *out);

/* False once bindings_collect() has given its slot away. Ask while holding the pins' lock. */
bool binding_has_slot(const struct binding *binding);

/*
 * Puts another table in force for the same cgroup, in one write, and waits until no program reads
 * the old one. The caller then reads the old binding's last events, and retires it. If it fails,
 * the old table stays in force.
 */
int binding_supersede(const struct binding *old, const struct bly_table *table,
                      struct binding *out);

/* Lifts no rule: it frees the slot only if the cgroup's binding does not name it. */
void binding_retire(struct binding *old);

uint64_t binding_lost_events(const struct binding *binding);

/* Lifts the file rules, so it is for a cgroup that has no process left. */
int binding_release(struct binding *binding);

/* Releases whatever the cgroup has in this set, which may be of any release. */
int bindings_drop(const struct programs *programs, uint64_t cgroup);

/* Releases the bindings whose cgroups have gone, and returns how many remain. */
int bindings_collect(const struct programs *programs, const char *cgroup_mount);

/* How many of the BLY_SLOTS are in use. */
uint64_t bindings_count(const struct programs *programs);
