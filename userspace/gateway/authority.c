#include "gateway/authority.h"

#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <unistd.h>

#include "base/text.h"
#include "gateway/search.h"
#include "gateway/tls.h"

#define DAY (24L * 60 * 60)
#define VALID_DAYS 365
#define KEPT_DAYS 3650
#define LEAVES_KEPT 32

struct authority {
    SSL_CTX *context;
    EVP_PKEY *key, *leaf_key;
    X509 *certificate;
    struct leaf {
        char name[HOST_NAME_SIZE];
        X509 *certificate;
    } leaves[LEAVES_KEPT];
    size_t next_leaf;
};

struct extension {
    int id;
    const char *value;
};

/* X509_set_pubkey() would read the key back, which loads every decoder. Only a leaf needs that. */
static int set_root_key(X509 *certificate, EVP_PKEY *key)
{
    uint8_t *point = NULL;
    size_t size = EVP_PKEY_get1_encoded_public_key(key, &point);
    bool set =
        size > 0 && X509_PUBKEY_set0_param(X509_get_X509_PUBKEY(certificate),
                                           OBJ_nid2obj(NID_X9_62_id_ecPublicKey), V_ASN1_OBJECT,
                                           OBJ_nid2obj(NID_X9_62_prime256v1), point, (int)size);

    if (!set)
        OPENSSL_free(point);
    TLS_TRY(set);
    /* Otherwise a last byte that ends in zero bits would be written as a shorter string. */
    ASN1_BIT_STRING *bits = X509_get0_pubkey_bitstr(certificate);
    bits->flags = (bits->flags & ~7L) | ASN1_STRING_FLAG_BITS_LEFT;
    return 0;
}

static int fill_in(X509 *certificate, X509 *issuer, const char *subject, EVP_PKEY *key)
{
    X509_NAME *name = X509_get_subject_name(certificate);
    uint64_t serial;

    TLS_TRY(RAND_bytes((uint8_t *)&serial, sizeof(serial)) == 1);
    TLS_TRY(X509_set_version(certificate, X509_VERSION_3));
    TLS_TRY(ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial | 1));
    TLS_TRY(X509_gmtime_adj(X509_getm_notBefore(certificate), -DAY));
    TLS_TRY(X509_gmtime_adj(X509_getm_notAfter(certificate), VALID_DAYS * DAY));
    TLS_TRY(X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, (const uint8_t *)subject,
                                       (int)strnlen(subject, ub_common_name), -1, 0));
    TLS_TRY(X509_set_issuer_name(certificate, X509_get_subject_name(issuer)));
    if (certificate == issuer)
        return set_root_key(certificate, key);
    TLS_TRY(X509_set_pubkey(certificate, key));
    return 0;
}

/* Strict verifiers, Python's among them, want each of the extensions that callers give. */
static int sign(const struct authority *authority, X509 *certificate,
                const struct extension *extensions)
{
    X509V3_CTX context = {0};

    X509V3_set_ctx(&context, authority->certificate, certificate, NULL, NULL, 0);
    for (; extensions->value; extensions++) {
        X509_EXTENSION *made =
            X509V3_EXT_nconf_nid(NULL, &context, extensions->id, extensions->value);
        bool added = made && X509_add_ext(certificate, made, -1);

        X509_EXTENSION_free(made);
        TLS_TRY(added);
    }
    TLS_TRY(X509_sign(certificate, authority->key, EVP_sha256()) > 0);
    return 0;
}

static X509 *leaf_for(struct authority *authority, const char *name)
{
    char alternative[HOST_NAME_SIZE + 4];
    const struct extension extensions[] = {
        {NID_basic_constraints, "critical,CA:FALSE"},
        {NID_key_usage, "critical,digitalSignature"},
        {NID_ext_key_usage, "serverAuth"},
        {NID_subject_alt_name, alternative},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid"},
        {0, NULL},
    };

    ARRAY_EACH (leaf, authority->leaves)
        if (text_is(leaf->name, name))
            return leaf->certificate;
    snprintf(alternative, sizeof(alternative), "DNS:%s", name);
    X509 *certificate = X509_new();
    if (!certificate ||
        fill_in(certificate, authority->certificate, name, authority->leaf_key) < 0 ||
        sign(authority, certificate, extensions) < 0) {
        X509_free(certificate);
        return NULL;
    }
    struct leaf *leaf = &authority->leaves[authority->next_leaf++ % LEAVES_KEPT];
    X509_free(leaf->certificate);
    leaf->certificate = certificate;
    snprintf(leaf->name, sizeof(leaf->name), "%s", name);
    return certificate;
}

static bool present(struct authority *authority, SSL *tls, const char *name)
{
    X509 *leaf = leaf_for(authority, name);

    return leaf && SSL_use_cert_and_key(tls, leaf, authority->leaf_key, NULL, 1);
}

static bool serves_asked_name(struct gateway *gateway, SSL *tls)
{
    const char *asked = SSL_get_servername(tls, TLSEXT_NAMETYPE_host_name);
    const char *dialled = SSL_get_app_data(tls);
    char name[HOST_NAME_SIZE];

    if (!asked)
        return true;
    return host_name_read(asked, strlen(asked), name) &&
           (text_is(name, dialled) || (search_is_short_for(gateway, name, dialled) &&
                                       present(gateway->authority, tls, name)));
}

static int check_name(SSL *tls, int *alert, void *context)
{
    if (serves_asked_name(context, tls))
        return SSL_TLSEXT_ERR_OK;
    SSL_set_app_data(tls, NULL);
    *alert = SSL_AD_UNRECOGNIZED_NAME;
    return SSL_TLSEXT_ERR_ALERT_FATAL;
}

static int choose_protocol(SSL *tls, const uint8_t **out, uint8_t *size, const uint8_t *offered,
                           unsigned offered_size, void *context)
{
    static const uint8_t ours[] = TLS_H2 TLS_HTTP1;

    (void)tls, (void)context;
    return SSL_select_next_proto((uint8_t **)out, size, ours, sizeof(ours) - 1, offered,
                                 offered_size) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_NOACK;
}

static int make_root(struct authority *authority, const char *sandbox, long days)
{
    static const struct extension extensions[] = {
        {NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
        {NID_key_usage, "critical,keyCertSign,cRLSign"},
        {NID_subject_key_identifier, "hash"},
        {0, NULL},
    };
    char subject[ub_common_name];

    snprintf(subject, sizeof(subject), "bailey sandbox %s", sandbox);
    TLS_TRY(authority->key = EVP_EC_gen("P-256"));
    TLS_TRY(authority->certificate = X509_new());
    TRY(fill_in(authority->certificate, authority->certificate, subject, authority->key));
    TLS_TRY(X509_gmtime_adj(X509_getm_notAfter(authority->certificate), days * DAY));
    return sign(authority, authority->certificate, extensions);
}

static void free_stream(BIO **stream)
{
    BIO_free(*stream);
}

/* A file that is not whole was being written, so no pod has been given its certificate. */
static int keep_root(struct authority *authority, const char *sandbox, int file)
{
    SCOPED(free_stream) BIO *stream = BIO_new_fd(file, BIO_NOCLOSE);

    TLS_TRY(stream);
    authority->key = d2i_PrivateKey_bio(stream, NULL);
    if (authority->key && (authority->certificate = d2i_X509_bio(stream, NULL)))
        return 0;
    EVP_PKEY_free(TAKE(authority->key));
    ERR_clear_error();
    TRY(make_root(authority, sandbox, KEPT_DAYS));
    if (lseek(file, 0, SEEK_SET) < 0 || i2d_PrivateKey_bio(stream, authority->key) != 1 ||
        i2d_X509_bio(stream, authority->certificate) != 1)
        return fail_errno("cannot save the pod's CA");
    return 0;
}

/* This is put off until the first client, to keep it out of the sandbox's start time. */
static int prepare_to_serve(struct gateway *gateway)
{
    struct authority *authority = gateway->authority;

    if (!authority->context) {
        SSL_CTX *context = NULL;
        int result = tls_context_new(TLS_server_method(), &context);

        if (result < 0) {
            SSL_CTX_free(context);
            return result;
        }
        /* A resumed session would keep its server name and skip the check of that name. */
        SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
        SSL_CTX_set_num_tickets(context, 0);
        /* These bytes stay on the host, and processors have instructions for the first. */
        SSL_CTX_set_options(context, SSL_OP_CIPHER_SERVER_PREFERENCE);
        SSL_CTX_set_ciphersuites(
            context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256");
        SSL_CTX_set_tlsext_servername_callback(context, check_name);
        SSL_CTX_set_tlsext_servername_arg(context, gateway);
        SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
        authority->context = context;
    }
    if (!authority->leaf_key)
        TLS_TRY(authority->leaf_key = EVP_EC_gen("P-256"));
    return 0;
}

int authority_new(struct arena *arena, const char *sandbox, int file, struct authority **out,
                  struct blob *certificate)
{
    struct authority *authority = arena_alloc(arena, 1, sizeof(*authority));

    NEED(authority);
    TRY(file < 0 ? make_root(authority, sandbox, VALID_DAYS) : keep_root(authority, sandbox, file));
    int size = i2d_X509(authority->certificate, NULL);
    TLS_TRY(size > 0);
    uint8_t *der = arena_alloc(arena, size, 1);
    NEED(der);
    *certificate = (struct blob){(const char *)der, size};
    TLS_TRY(i2d_X509(authority->certificate, &der) == size);
    *out = authority;
    return 0;
}

SSL *authority_accept(struct gateway *gateway, int fd, const char *name)
{
    struct authority *authority = gateway->authority;
    SSL *tls = authority && prepare_to_serve(gateway) == 0 ? SSL_new(authority->context) : NULL;

    if (!tls || !present(authority, tls, name) || !SSL_set_fd(tls, fd) ||
        !SSL_set_app_data(tls, name)) {
        SSL_free(tls);
        ERR_clear_error();
        return NULL;
    }
    SSL_set_accept_state(tls);
    return tls;
}

void authority_explain(const SSL *tls, struct refusal *refusal)
{
    struct ruling ruling = {.rule = "name-mismatch",
                            .remedy = "connect to the name that the TLS handshake gives"};

    if (!SSL_get_app_data(tls)) {
        refusal_deny(refusal, ruling, NULL, "the TLS handshake asks for another name");
        return;
    }
    refusal_fail(refusal, 502, "none", "TLS with the client failed: %s", tls_reason());
    snprintf(refusal->remedy, sizeof(refusal->remedy),
             "have the client trust $SSL_CERT_FILE, or use http://%s:%d/ with X-Forward-To",
             HOST_FORWARDER_NAME, HOST_FORWARDER_PORT);
}
