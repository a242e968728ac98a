/* This host's means of enforcement, found by using them, and held ready. */
#pragma once

#include "enforce/pins.h"

struct machine {
    const struct caller *caller;
    struct state state;
    struct hierarchy hierarchy;
    struct programs programs;
    struct host host;
};

/* Finds the state folder and the cgroups. Whatever the result, close it afterwards. */
int machine_open(struct arena *arena, const struct caller *caller, struct machine *machine);

/* Fills in `host`. As root it opens the kernel programs, loading them on the first run. */
int machine_probe(struct arena *arena, struct machine *machine);

/* Adds what a substrate with a guest needs to know. */
int machine_probe_kvm(struct arena *arena, struct machine *machine);
void machine_close(struct machine *machine);
