/* Takes the secrets' values from bailey-secrets: all at the start, and later a login's new token.
 */
#pragma once

#include "gateway/gateway.h"

/* Takes over the socket, and waits for the first values. */
int secret_values_open(struct gateway *gateway, int socket);
