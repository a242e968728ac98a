/* Works out which names the automaton need not read. bpf/tables.h says what the sieve promises. */
#pragma once

#include "policy/compile/automaton.h"

/* Gives it its sieve, and flags the states that rest. The work is bounded, so it may miss some. */
int sieve_make(struct arena *scratch, struct automaton *automaton);
