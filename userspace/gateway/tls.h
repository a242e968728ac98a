/* What TLS towards the sandbox and TLS towards servers have in common. */
#pragma once

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "base/error.h"

/* The protocols that we speak, best first, as ALPN writes them. */
#define TLS_H2 "\x02h2"
#define TLS_HTTP1 "\x08http/1.1"

static inline const char *tls_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());

    return reason ? reason : "the connection ended";
}

/* Returns from the calling function if a call into OpenSSL failed. */
#define TLS_TRY(call)                                                                              \
    do {                                                                                           \
        if (!(call))                                                                               \
            return fail(EIO, "OpenSSL failed: %s", tls_reason());                                  \
    } while (0)

static inline int tls_context_new(const SSL_METHOD *method, SSL_CTX **out)
{
    TLS_TRY(*out = SSL_CTX_new(method));
    TLS_TRY(SSL_CTX_set_min_proto_version(*out, TLS1_2_VERSION));
    /* Many peers close without notice. HTTP's own framing shows a message that was cut. */
    SSL_CTX_set_options(*out, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_mode(*out, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                               SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_read_ahead(*out, 1);
    SSL_CTX_set_session_cache_mode(*out, SSL_SESS_CACHE_OFF);
    return 0;
}
