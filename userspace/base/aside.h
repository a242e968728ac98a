/*
 * A scheduler may keep a new task on its parent's CPU, to let the others sleep. A task whose work
 * is meant to overlap its parent's is moved once, and may then run anywhere again.
 */
#pragma once

#include <sched.h>
#include <sys/types.h>

#include "base/macros.h"

/*
 * The CPUs that the caller may use, and those of them that it is not on. False if there are none.
 */
static inline bool other_cpus(cpu_set_t *all, cpu_set_t *others)
{
    int own = sched_getcpu();

    if (own < 0 || own >= CPU_SETSIZE || sched_getaffinity(0, sizeof(*all), all) < 0)
        return false;
    *others = *all;
    CPU_CLR(own, others);
    return CPU_COUNT(others) > 0;
}

/* For a child that has just been made. */
static inline void move_aside(pid_t child)
{
    cpu_set_t all, others;

    if (other_cpus(&all, &others) && sched_setaffinity(child, sizeof(others), &others) == 0)
        sched_setaffinity(child, sizeof(all), &all);
}
