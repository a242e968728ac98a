/* The CAs that the host trusts: for verifying servers, and for the sandbox's own store. */
#pragma once

#include <openssl/ssl.h>

#include "base/arena.h"

struct trust {
    VEC(struct blob) certificates; /* in DER */
    SSL_CTX *context;              /* made at first use */
};

/* Adds the certificates of a PEM file. Anything else in it, a key above all, is left out. */
int trust_read(struct arena *arena, struct trust *trust, struct blob pem);

/* Write those certificates, and `extra` unless it is empty, as PEM, as a Java key store, and as a
 * policy file for Chromium. */
int trust_write_pem(const struct trust *trust, struct blob extra, int fd);
int trust_write_java(const struct trust *trust, struct blob extra, int fd);
int trust_write_chromium(const struct trust *trust, struct blob extra, int fd);

/* Starts a handshake that only a trusted certificate for `name` completes. Null on failure. */
SSL *trust_connect(struct trust *trust, int fd, const char *name, bool offers_h2);

/* Says why a handshake failed. */
const char *trust_failure(const SSL *tls);
