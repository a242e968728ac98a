/* tc programs on a link, and work inside a network namespace. */
#pragma once

#include <bpf/libbpf.h>

/* Lower priorities run first. A program that is there already is -EEXIST. */
int tc_attach(unsigned link, enum bpf_tc_attach_point side, int program, uint32_t priority);

/* Calls `work` with this thread in the namespace, and brings the thread back. */
int in_network(int network_namespace, int (*work)(void *context), void *context);
