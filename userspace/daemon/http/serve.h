/* One connection, from its first byte to its last. */
#pragma once

#include "daemon/http/visit.h"

/* Takes over both descriptors. */
void serve_connection(const struct http_config *config, int socket, int probation);
