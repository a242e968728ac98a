/* Finds a name's place in a list without a search through the list. */
#pragma once

#include "base/arena.h"

struct name_index {
    struct name_slot *slots;
    size_t count, capacity;
};

/*
 * Returns the place of a name that was added before. Otherwise it adds the name, which must outlive
 * the index, and returns the next place: 0 for the first name, then 1, and so on.
 */
int name_index_add(struct arena *arena, struct name_index *index, struct blob name);

/* The place of a name, or -1. */
int name_index_find(const struct name_index *index, struct blob name);

/* Keeps the last of the NAME=VALUE entries for each name, in the place of the first. */
int environment_settle(struct arena *arena, strings *entries);
