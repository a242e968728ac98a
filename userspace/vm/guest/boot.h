/* What a guest does before it is saved. None of it depends on a policy or a task. */
#pragma once

#include "enforce/cgroup.h"
#include "enforce/machine.h"

/* The folders that the guest supplies itself lie here, until its sandbox has a root. */
#define GUEST_SUPPLIED "/supplied"

struct guest {
    struct arena arena;
    struct caller caller;
    struct machine machine; /* with BPF-LSM */
    struct cgroup cgroup;   /* the sandbox's */
    int port;
};

int guest_boot(struct guest *guest);
