/* The CA of one sandbox or pod. Its key is made here, and only a pod's is kept anywhere else. */
#pragma once

#include <openssl/ssl.h>

#include "gateway/report.h"

struct authority;

/*
 * `certificate` gets the CA's, in DER. Unless `file` is -1, the CA is read from it or saved there.
 */
int authority_new(struct arena *arena, const char *sandbox, int file, struct authority **out,
                  struct blob *certificate);

/* Starts to serve TLS as `name`, which must outlast it, or a short form of it. Null on failure. */
SSL *authority_accept(struct gateway *gateway, int fd, const char *name);

/* Says why a handshake failed. */
void authority_explain(const SSL *tls, struct refusal *refusal);
