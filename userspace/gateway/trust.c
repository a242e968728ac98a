#include "gateway/trust.h"

#include <openssl/x509v3.h>

#include "base/text.h"
#include "gateway/buffer.h"
#include "gateway/tls.h"

#define PEM_BEGIN "-----BEGIN CERTIFICATE-----"
#define PEM_END "-----END CERTIFICATE-----"
#define PEM_LINE_BYTES 48

static int add_certificate(struct arena *arena, struct trust *trust, struct blob base64)
{
    uint8_t *der = arena_alloc(arena, base64.size * 3 / 4 + 4, 1);
    EVP_ENCODE_CTX *decoder = der ? EVP_ENCODE_CTX_new() : NULL;
    int size = 0, tail = 0;

    NEED(decoder);
    EVP_DecodeInit(decoder);
    bool valid = EVP_DecodeUpdate(decoder, der, &size, (const uint8_t *)base64.data,
                                  (int)base64.size) >= 0 &&
                 EVP_DecodeFinal(decoder, der + size, &tail) == 1;
    EVP_ENCODE_CTX_free(decoder);
    if (!valid || size + tail == 0)
        return fail(EBADMSG, "certificate %zu is damaged", trust->certificates.count + 1);
    return VEC_PUSH(arena, &trust->certificates, (struct blob){(const char *)der, size + tail});
}

int trust_read(struct arena *arena, struct trust *trust, struct blob pem)
{
    for (const char *at = pem.data; (at = strstr(at, PEM_BEGIN));) {
        at += strlen(PEM_BEGIN);
        const char *end = strchrnul(at, '-');

        if (!text_after(end, PEM_END))
            return fail(EBADMSG, "certificate %zu has no end", trust->certificates.count + 1);
        TRY(add_certificate(arena, trust, (struct blob){at, end - at}));
        at = end;
    }
    return trust->certificates.count ? 0 : fail(ENODATA, "it holds no certificate in PEM form");
}

typedef int put_certificate(struct evbuffer *out, struct blob der, size_t number);

static int put_all(struct evbuffer *out, const struct trust *trust, struct blob extra,
                   put_certificate *put)
{
    if (extra.size > 0)
        TRY(put(out, extra, 0));
    for (size_t i = 0; i < trust->certificates.count; i++)
        TRY(put(out, trust->certificates.at[i], i + 1));
    return 0;
}

static int write_out(struct evbuffer *out, int result, int fd)
{
    while (result >= 0 && !buffer_is_empty(out))
        result = evbuffer_write(out, fd) < 0 ? fail_errno("cannot write the CA store") : 0;
    evbuffer_free(out);
    return result;
}

static int put_pem(struct evbuffer *out, struct blob der, size_t number)
{
    (void)number;
    NEED(evbuffer_add_printf(out, PEM_BEGIN "\n") > 0);
    for (size_t at = 0; at < der.size; at += PEM_LINE_BYTES) {
        uint8_t line[PEM_LINE_BYTES * 4 / 3 + 1];
        size_t size = der.size - at < PEM_LINE_BYTES ? der.size - at : PEM_LINE_BYTES;
        int length = EVP_EncodeBlock(line, (const uint8_t *)der.data + at, (int)size);

        line[length] = '\n';
        NEED(evbuffer_add(out, line, length + 1) == 0);
    }
    NEED(evbuffer_add_printf(out, PEM_END "\n") > 0);
    return 0;
}

int trust_write_pem(const struct trust *trust, struct blob extra, int fd)
{
    struct evbuffer *out = evbuffer_new();

    NEED(out);
    return write_out(out, put_all(out, trust, extra, put_pem), fd);
}

static int put_number(struct evbuffer *out, uint64_t number, size_t width)
{
    number = htobe64(number);
    NEED(evbuffer_add(out, (const char *)&number + sizeof(number) - width, width) == 0);
    return 0;
}

static int put_block(struct evbuffer *out, const char *data, size_t size, size_t width)
{
    TRY(put_number(out, size, width));
    NEED(evbuffer_add(out, data, size) == 0);
    return 0;
}

/* An entry of a JKS file: its tag, alias, date, type and certificate. */
static int put_java(struct evbuffer *out, struct blob der, size_t number)
{
    char alias[32];

    TRY(put_number(out, 2, 4));
    TRY(put_block(out, alias, snprintf(alias, sizeof(alias), "ca%zu", number), 2));
    TRY(put_number(out, 0, 8));
    TRY(put_block(out, "X.509", 5, 2));
    return put_block(out, der.data, der.size, 4);
}

/* The file ends with a digest of Java's usual password in UTF-16, a fixed phrase, and itself. */
static int put_java_store(struct evbuffer *out, const struct trust *trust, struct blob extra)
{
    static const char salt[] = "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite";
    uint8_t digest[SHA_DIGEST_LENGTH];

    NEED(evbuffer_add(out, salt, sizeof(salt) - 1) == 0);
    TRY(put_number(out, 0xfeedfeed00000002, 8));
    TRY(put_number(out, trust->certificates.count + (extra.size > 0), 4));
    TRY(put_all(out, trust, extra, put_java));
    const uint8_t *whole = evbuffer_pullup(out, -1);
    NEED(whole);
    TLS_TRY(SHA1(whole, evbuffer_get_length(out), digest));
    evbuffer_drain(out, sizeof(salt) - 1);
    NEED(evbuffer_add(out, digest, sizeof(digest)) == 0);
    return 0;
}

int trust_write_java(const struct trust *trust, struct blob extra, int fd)
{
    struct evbuffer *out = evbuffer_new();

    NEED(out);
    return write_out(out, put_java_store(out, trust, extra), fd);
}

/* An item of a list in JSON, after the bracket or the comma that goes before it. */
static int put_chromium(struct evbuffer *out, struct blob der, size_t number)
{
    SCOPED_FREE uint8_t *text = malloc(der.size * 4 / 3 + 4);

    (void)number;
    NEED(text);
    EVP_EncodeBlock(text, (const uint8_t *)der.data, (int)der.size);
    NEED(evbuffer_add_printf(out, "%s\n\"%s\"",
                             buffer_is_empty(out) ? "{\"CACertificates\": [" : ",", text) > 0);
    return 0;
}

static int put_chromium_policy(struct evbuffer *out, const struct trust *trust, struct blob extra)
{
    TRY(put_all(out, trust, extra, put_chromium));
    NEED(evbuffer_add_printf(out, "\n]}\n") > 0);
    return 0;
}

int trust_write_chromium(const struct trust *trust, struct blob extra, int fd)
{
    struct evbuffer *out = evbuffer_new();

    NEED(out);
    return write_out(out, put_chromium_policy(out, trust, extra), fd);
}

/* Parsing a whole store takes 50 ms, so only the certificates that mention a name are parsed. */
static int find_by_subject(X509_LOOKUP *lookup, X509_LOOKUP_TYPE type, const X509_NAME *name,
                           X509_OBJECT *out)
{
    const struct trust *trust = X509_LOOKUP_get_method_data(lookup);
    const uint8_t *wanted;
    size_t size;
    bool found = false;

    if (type != X509_LU_X509 || !X509_NAME_get0_der(name, &wanted, &size))
        return 0;
    VEC_EACH (der, &trust->certificates) {
        const uint8_t *at = (const uint8_t *)der->data;
        X509 *certificate =
            memmem(at, der->size, wanted, size) ? d2i_X509(NULL, &at, (long)der->size) : NULL;

        if (certificate && X509_NAME_cmp(X509_get_subject_name(certificate), name) == 0 &&
            X509_STORE_add_cert(X509_LOOKUP_get_store(lookup), certificate))
            found = true;
        X509_free(certificate);
    }
    /* The caller borrows the result, so it must be the store's own copy. */
    X509_OBJECT *kept =
        found ? X509_OBJECT_retrieve_by_subject(
                    X509_STORE_get0_objects(X509_LOOKUP_get_store(lookup)), type, name)
              : NULL;
    if (!kept || !X509_OBJECT_set1_X509(out, X509_OBJECT_get0_X509(kept)))
        return 0;
    X509_free(X509_OBJECT_get0_X509(kept));
    return 1;
}

static int set_up(struct trust *trust, SSL_CTX **context)
{
    X509_LOOKUP_METHOD *method;
    X509_LOOKUP *lookup;

    TRY(tls_context_new(TLS_client_method(), context));
    SSL_CTX_set_verify(*context, SSL_VERIFY_PEER, NULL);
    TLS_TRY(method = X509_LOOKUP_meth_new("bailey"));
    TLS_TRY(X509_LOOKUP_meth_set_get_by_subject(method, find_by_subject));
    TLS_TRY(lookup = X509_STORE_add_lookup(SSL_CTX_get_cert_store(*context), method));
    TLS_TRY(X509_LOOKUP_set_method_data(lookup, trust));
    trust->context = *context;
    return 0;
}

SSL *trust_connect(struct trust *trust, int fd, const char *name, bool offers_h2)
{
    const char *protocols = offers_h2 ? TLS_H2 TLS_HTTP1 : TLS_HTTP1;
    SSL_CTX *context = NULL;

    if (!trust->context && set_up(trust, &context) < 0) {
        SSL_CTX_free(context);
        return NULL;
    }
    SSL *tls = SSL_new(trust->context);
    if (!tls || !SSL_set_fd(tls, fd) || !SSL_set_tlsext_host_name(tls, name) ||
        !SSL_set1_host(tls, name) ||
        SSL_set_alpn_protos(tls, (const uint8_t *)protocols, strlen(protocols)) != 0) {
        SSL_free(tls);
        return NULL;
    }
    SSL_set_hostflags(tls, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    SSL_set_connect_state(tls);
    return tls;
}

const char *trust_failure(const SSL *tls)
{
    long result = SSL_get_verify_result(tls);

    return result == X509_V_OK ? tls_reason() : X509_verify_cert_error_string(result);
}
