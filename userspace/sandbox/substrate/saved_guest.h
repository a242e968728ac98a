/*
 * Guests that were booted and saved before they had seen any policy or task. They lie in the image
 * cache, which no sandbox may write.
 */
#pragma once

#include "plan/plan.h"

#define MACHINE_WORDS 4

/* QEMU MIB CPUS KVM, as vm/terms.h has them. `kvm` is /dev/kvm, or -1. */
int machine_words(const struct plan *plan, int kvm, const char *out[MACHINE_WORDS]);

/* Gives the path of the saved guest for that machine, and boots one if there is none. */
int saved_guest_find(const struct plan *plan, const char *const machine[MACHINE_WORDS], int kvm,
                     const char **out);
