/* Network rules on their way from a supervisor to its gateway, which parses them again. */
#pragma once

#include "ipc/message.h"
#include "netrules/egress.h"

/* The table goes in a memory file. The caller owns both results. */
int egress_pack(const struct egress *egress, json_t **json, int *table_fd);

/* Copies everything into `arena`. */
int egress_unpack(struct arena *arena, const json_t *json, int table_fd, struct egress *out);
