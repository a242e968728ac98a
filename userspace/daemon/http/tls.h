/* TLS for clients, and between replicas. */
#pragma once

#include "daemon/http/visit.h"

/* Reads a certificate chain and its key, both in PEM. */
int tls_configure(int chain, int key, struct http_config *config);
