/* All that is particular to QEMU: its machine, and saving and restoring that. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

struct qemu {
    const char *program;
    uint64_t memory; /* bytes */
    unsigned cpus;
    int kvm;  /* /dev/kvm, or -1 to emulate */
    int wire; /* the host's end of the guest's one port */
};

/* Reads QEMU MIB CPUS KVM. */
struct qemu qemu_of_arguments(char *const *words);

struct qemu_boot {
    const char *kernel, *arguments;
    int initramfs, console;
    int memory;  /* an empty file, which becomes the guest's memory */
    int control; /* set by qemu_boot() */
};

/* Starts it as a child, and returns its pid. */
pid_t qemu_boot(const struct qemu *qemu, struct qemu_boot *boot);

/* Stops the guest, and appends the state of its devices to its memory. */
int qemu_save(const struct qemu *qemu, const struct qemu_boot *boot);

/* Becomes QEMU, with a private copy of what was saved at `path`. It returns only on failure. */
int qemu_restore(const struct qemu *qemu, const char *path);
