/* Serializes the network rules that a supervisor sends to its gateway, which parses them again. */
#pragma once

#include <jansson.h>

#include "netrules/egress.h"

/* The table goes in a memory file. The caller owns both results. */
int egress_pack(const struct egress *egress, json_t **json, int *table_fd);

/* Copies everything into `arena`. */
int egress_unpack(struct arena *arena, const json_t *json, int table_fd, struct egress *out);

/* Passes any compiled table to another process. table_pack() returns a memory file. */
int table_pack(const struct bly_table *table);
int table_unpack(struct arena *arena, int file, struct bly_table *table);
