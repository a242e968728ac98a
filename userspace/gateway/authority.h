/* The CA of one sandbox. Its key is made in this process and never leaves it. */
#pragma once

#include <openssl/ssl.h>

#include "gateway/report.h"

struct authority;

/* `certificate` gets the CA's certificate, in DER. */
int authority_new(struct arena *arena, const char *sandbox, struct authority **out,
                  struct blob *certificate);

/* Starts to serve TLS as `name`, which must outlast it, and as no other. Null on failure. */
SSL *authority_accept(struct authority *authority, int fd, const char *name);

/* Says why a handshake failed. */
void authority_explain(const SSL *tls, struct refusal *refusal);
