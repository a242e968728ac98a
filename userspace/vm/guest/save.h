/* Boots a guest until it waits for its terms, and saves it. It runs on the host, confined. */
#pragma once

#include "vm/qemu.h"

/* The kernel and its modules are at VM_KERNEL and VM_MODULES. `saved` is an empty file. */
int guest_save(struct qemu qemu, int saved);
