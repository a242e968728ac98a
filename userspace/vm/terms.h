/* What bailey tells the programs of a microVM. */
#pragma once

#include "binding.h"
#include "init/channel.h"

/* On the host it is the relay and the file server, and it starts the monitor. */
#define VM_PROGRAM "bailey-vm"
/* In the guest it is process 1. On the host it boots a guest and saves it. */
#define GUEST_PROGRAM "bailey-guest"

#define QEMU_PROGRAM "qemu-system-x86_64"
#define QEMU_PACKAGE "qemu-system-x86"

/* Where the roots of those programs have what they need. */
#define VM_KERNEL "/kernel"
#define VM_MODULES "/modules"
#define VM_SAVED "/saved" /* the guest's memory, followed by the state of its devices */

/*
 *   bailey-guest save    QEMU MIB CPUS KVM SAVED
 *   bailey-vm    monitor QEMU MIB CPUS KVM WIRE
 *   bailey-vm    serve   WIRE PACKETS LOG PROC PATH...
 *
 * KVM, SAVED, WIRE, PACKETS, LOG and PROC are descriptors, and KVM is -1 for emulation. Each PATH
 * is a mount that only the guest changes, or that seldom changes at all.
 */

/* A guest's FRAME_CONFINE. The pages of the table follow it. */
struct guest_terms {
    uint8_t seed[64];
    struct confinement confinement;
    uint64_t memory, pids, shared_memory; /* the last is the size of /dev/shm */
    struct bly_layout layout;
    uint32_t binding_flags, first_baseline_rule;
};
