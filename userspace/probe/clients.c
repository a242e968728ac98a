/* Clients of the fixture's servers. They ask only the resolver that resolv.conf names. */
#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <resolv.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "probe/calls.h"

#define PATIENCE_SECONDS 30
#define MESSAGE_SIZE 4096

static int failing(int error)
{
    errno = error;
    return -1;
}

/* Not getaddrinfo(), which may ask a daemon of the host, and so the real network. */
static int look_up(const char *name, char address[INET_ADDRSTRLEN])
{
    unsigned char reply[NS_PACKETSZ];
    int size = res_query(name, ns_c_in, ns_t_a, reply, sizeof(reply));
    ns_msg message;
    ns_rr record;

    if (size < 0 || size > NS_PACKETSZ || ns_initparse(reply, size, &message) < 0 ||
        ns_parserr(&message, ns_s_an, 0, &record) < 0 || ns_rr_rdlen(record) != NS_INADDRSZ)
        return failing(ENXIO);
    return inet_ntop(AF_INET, ns_rr_rdata(record), address, INET_ADDRSTRLEN) ? 0 : -1;
}

static int dial(const char *host, const char *port, int type)
{
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = type}, *to;
    const struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    char address[INET_ADDRSTRLEN];

    if (getaddrinfo(host, port, &hints, &to) != 0 &&
        (look_up(host, address) < 0 || getaddrinfo(address, port, &hints, &to) != 0))
        return failing(ENXIO);
    SCOPED_FD fd = socket(to->ai_family, type, 0);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    int result = connect(fd, to->ai_addr, to->ai_addrlen);
    freeaddrinfo(to);
    return result < 0 ? -1 : fd_take(&fd);
}

static long echo(char **words, int type)
{
    SCOPED_FD fd = dial(words[0], words[1], type);
    char reply[8];
    ssize_t got = fd < 0 || write(fd, "\1ping\n", 6) < 0 ? -1 : read(fd, reply, sizeof(reply));

    if (got < 0 && errno == EAGAIN)
        return failing(ETIMEDOUT);
    return got == 0 ? failing(ECONNRESET) : got;
}

/* `how` is as for web(). */
static int write_request(char *out, const char *host, const char *line, const char *how)
{
    const char *token = getenv("TOKEN") ?: "", *forward = text_after(how, "forward=");
    char header[512] = "", pair[256];

    if (text_is(how, "basic")) {
        snprintf(pair, sizeof(pair), "user:%s", token);
        EVP_EncodeBlock((uint8_t *)stpcpy(header, "\r\nAuthorization: Basic "), (uint8_t *)pair,
                        (int)strlen(pair));
    } else if (text_has_word("bearer unverified", ' ', how)) {
        snprintf(header, sizeof(header), "\r\nAuthorization: Bearer %s", token);
    } else if (forward) {
        snprintf(header, sizeof(header), "\r\nX-Forward-To: %s", forward);
    }
    const char *body = text_is(how, "body") ? token : "";
    snprintf(out, MESSAGE_SIZE,
             "%s HTTP/1.1\r\nHost: %s%s\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n%s",
             line, text_after(how, "host=") ?: host, header, strlen(body), body);
    return (int)strlen(out);
}

static void bio_close(BIO **bio)
{
    int saved = errno;

    BIO_free_all(*bio);
    errno = saved;
}

static BIO *start_tls(BIO *plain, const char *host, const char *how)
{
    static SSL_CTX *context;
    SSL *tls = NULL;

    if (!context && (context = SSL_CTX_new(TLS_client_method())))
        SSL_CTX_set_default_verify_file(context);
    BIO *top = context ? BIO_new_ssl(context, 1) : NULL;
    if (!top || BIO_get_ssl(top, &tls) <= 0)
        abort();
    host = text_after(how, "sni=") ?: host;
    SSL_set_tlsext_host_name(tls, host);
    SSL_set1_host(tls, host);
    /* A client that would refuse by itself proves nothing about the sandbox. */
    if (!text_is(how, "unverified") && !text_after(how, "sni="))
        SSL_set_verify(tls, SSL_VERIFY_PEER, NULL);
    return BIO_push(top, plain);
}

static bool has_fixtures_certificate(BIO *stream)
{
    SSL *tls = NULL;

    BIO_get_ssl(stream, &tls);
    return tls && X509_self_signed(SSL_get0_peer_certificate(tls), 0) == 1;
}

/*
 * The words are HOST, PORT, "METHOD PATH", how, and text that a reply of 200 must hold. How is
 * "bearer", "basic", "body" or "unverified" to send $TOKEN; "host=", "sni=" or "forward=" and a
 * name; or "tunnel", for which the certificate must be the server's own.
 */
static long web(char **words)
{
    int fd = dial(words[0], words[1], SOCK_STREAM), size = 0;
    char request[MESSAGE_SIZE], reply[MESSAGE_SIZE] = "";

    if (fd < 0)
        return -1;
    SCOPED(bio_close) BIO *stream = BIO_new_socket(fd, BIO_CLOSE);
    if (text_is(words[1], "443"))
        stream = start_tls(stream, words[0], words[3]);
    if (BIO_write(stream, request, write_request(request, words[0], words[2], words[3])) <= 0)
        return failing(EPROTO);
    for (int got; (got = BIO_read(stream, reply + size, MESSAGE_SIZE - 1 - size)) > 0;)
        size += got;
    if (!text_after(reply, "HTTP/1.1 200"))
        return failing(size ? EACCES : ECONNRESET);
    if (text_is(words[3], "tunnel") && !has_fixtures_certificate(stream))
        return failing(EKEYREJECTED);
    return strstr(reply, words[4]) ? 0 : failing(ENODATA);
}

long probe_client(const char *operation, char **words)
{
    OPERATION("resolve", look_up(words[0], (char[INET_ADDRSTRLEN]){0}));
    OPERATION("tcp-echo", echo(words, SOCK_STREAM));
    OPERATION("udp-echo", echo(words, SOCK_DGRAM));
    OPERATION("web", web(words));
    return probe_process(operation, words);
}
