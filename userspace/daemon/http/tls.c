#include "daemon/http/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>

#include "base/fd.h"

#define PEM_BYTES_MAX (1 << 20)

static int fail_tls(const char *what)
{
    return fail(EINVAL, "%s: %s", what,
                ERR_reason_error_string(ERR_peek_last_error()) ?: "it is not usable");
}

static void bio_release(BIO **bio)
{
    BIO_free(*bio);
}

static int open_pem(struct arena *arena, int fd, BIO **out)
{
    struct blob text;

    TRY(fd_read_all(arena, fd, PEM_BYTES_MAX, &text));
    NEED(*out = BIO_new_mem_buf(text.data, (int)text.size));
    return 0;
}

static int use_chain(SSL_CTX *context, BIO *pem)
{
    X509 *certificate = PEM_read_bio_X509(pem, NULL, NULL, NULL);
    bool is_used = certificate && SSL_CTX_use_certificate(context, certificate);

    X509_free(certificate);
    while (is_used && (certificate = PEM_read_bio_X509(pem, NULL, NULL, NULL)))
        is_used = SSL_CTX_add0_chain_cert(context, certificate);
    return is_used ? 0 : fail_tls("--tls-cert has no certificate in PEM");
}

static int use_key(SSL_CTX *context, BIO *pem)
{
    EVP_PKEY *key = PEM_read_bio_PrivateKey(pem, NULL, NULL, "");
    bool is_used =
        key && SSL_CTX_use_PrivateKey(context, key) && SSL_CTX_check_private_key(context);

    EVP_PKEY_free(key);
    return is_used
               ? 0
               : fail_tls("--tls-key is not that certificate's key, in PEM and without a password");
}

/* Replicas share one certificate, which is for the service's name and not for theirs. */
static int has_our_key(X509_STORE_CTX *store, void *ours)
{
    return EVP_PKEY_eq(X509_get0_pubkey(X509_STORE_CTX_get0_cert(store)), X509_get0_pubkey(ours)) ==
           1;
}

static SSL_CTX *new_context(const SSL_METHOD *method)
{
    SSL_CTX *context = SSL_CTX_new(method);

    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION))
        return NULL;
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    return context;
}

int tls_configure(int chain, int key, struct http_config *config)
{
    SCOPED_ARENA arena = {0};
    SCOPED(bio_release) BIO *chain_pem = NULL;
    SCOPED(bio_release) BIO *key_pem = NULL;

    NEED((config->tls = new_context(TLS_server_method())) &&
         (config->tls_to_replicas = new_context(TLS_client_method())));
    TRY(open_pem(&arena, chain, &chain_pem) ?: use_chain(config->tls, chain_pem));
    TRY(open_pem(&arena, key, &key_pem) ?: use_key(config->tls, key_pem));
    SSL_CTX_set_verify(config->tls_to_replicas, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_cert_verify_callback(config->tls_to_replicas, has_our_key,
                                     SSL_CTX_get0_certificate(config->tls));
    ERR_clear_error();
    return 0;
}
