/* The fixture's resolver, echo and web servers. They end when standard input does. */
#include <arpa/inet.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "gateway/dns_message.h"
#include "probe/calls.h"
#include "probe/fixture.h"

#define SOCKETS_MAX 32
#define MESSAGE_SIZE 4096
#define NAMES "DNS:api.test,DNS:rules.test,DNS:listed.test,DNS:unlisted.test"

static SSL_CTX *make_identity(const char *path)
{
    X509_EXTENSION *names = X509V3_EXT_nconf_nid(NULL, NULL, NID_subject_alt_name, NAMES);
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *own = X509_new();
    BIO *file = BIO_new_file(path, "w");
    bool made = names && context && key && own && file && X509_set_version(own, X509_VERSION_3) &&
                X509_NAME_add_entry_by_txt(X509_get_subject_name(own), "CN", MBSTRING_ASC,
                                           (const uint8_t *)"bailey verify", -1, -1, 0) &&
                X509_set_issuer_name(own, X509_get_subject_name(own)) &&
                X509_gmtime_adj(X509_getm_notBefore(own), -3600) &&
                X509_gmtime_adj(X509_getm_notAfter(own), 3600) && X509_set_pubkey(own, key) &&
                X509_add_ext(own, names, -1) && X509_sign(own, key, EVP_sha256()) &&
                PEM_write_bio_X509(file, own) && SSL_CTX_use_cert_and_key(context, own, key, 0, 1);

    BIO_free(file);
    return made ? context : NULL;
}

static int port_of(int fd)
{
    struct sockaddr_in6 own = {0};

    return getsockname(fd, (struct sockaddr *)&own, &(socklen_t){sizeof(own)}) < 0
               ? 0
               : ntohs(own.sin6_port);
}

static size_t resolve(const uint8_t *query, size_t size, int heard, uint8_t *reply)
{
    const char *text = FIXTURE_LISTED;
    struct dns_question question;

    if (!dns_question_read(query, size, &question))
        return 0;
    dprintf(heard, "%s\n", question.name);
    if (text_is(question.name, "private.test"))
        text = FIXTURE_PRIVATE;
    if (text_is(question.name, "loop.test"))
        text = "127.0.0.1";
    union bly_address address = bly_from_ipv4(inet_addr(text));
    return dns_reply_write(query, size, &question, DNS_OK,
                           question.type == DNS_TYPE_A ? &address : NULL, reply);
}

static void answer_datagram(int fd, int heard)
{
    uint8_t query[DNS_REPLY_MAX], reply[DNS_REPLY_MAX];
    struct sockaddr_in6 from;
    socklen_t length = sizeof(from);
    ssize_t size = recvfrom(fd, query, sizeof(query), 0, (struct sockaddr *)&from, &length);
    bool dns = port_of(fd) == PORT_DNS;

    if (size > 0)
        sendto(fd, dns ? reply : query, dns ? resolve(query, size, heard, reply) : (size_t)size, 0,
               (struct sockaddr *)&from, length);
}

static bool is_whole(const char *request)
{
    const char *end = strstr(request, "\r\n\r\n"), *length = strcasestr(request, "content-length:");

    return end && (!length || strlen(end + 4) >= strtoul(strchr(length, ':') + 1, NULL, 10));
}

/* The reply echoes the request, and says whether the secret was in it. */
static void answer_request(BIO *stream)
{
    char request[MESSAGE_SIZE] = "", reply[2 * MESSAGE_SIZE];

    for (int size = 0, got; !is_whole(request); size += got)
        if ((got = BIO_read(stream, request + size, MESSAGE_SIZE - 1 - size)) <= 0)
            return;
    const char *note =
        strstr(request, FIXTURE_SECRET) || strstr(request, FIXTURE_BASIC) ? FIXTURE_GOT_SECRET : "";
    BIO_write(stream, reply,
              snprintf(reply, sizeof(reply),
                       "HTTP/1.1 200 OK\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n%s%s",
                       strlen(note) + strlen(request), note, request));
    BIO_ssl_shutdown(stream);
}

static void answer_stream(int fd, SSL_CTX *context)
{
    BIO *stream = BIO_new_socket(fd, BIO_NOCLOSE);
    int port = port_of(fd);
    char data[64];

    if (port == PORT_ECHO || port == PORT_OTHER_ECHO)
        BIO_write(stream, data, BIO_read(stream, data, sizeof(data)));
    else
        answer_request(port == PORT_HTTPS ? BIO_push(BIO_new_ssl(context, 0), stream) : stream);
}

static void answer(int listener, SSL_CTX *context, int heard)
{
    SCOPED_FD fd = accept(listener, NULL, NULL);

    if (fd < 0 && errno == EOPNOTSUPP)
        answer_datagram(listener, heard);
    if (fd < 0 || fork() != 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    answer_stream(fd, context);
    _exit(0);
}

int probe_serve(char **arguments)
{
    struct pollfd watched[SOCKETS_MAX] = {{.fd = STDIN_FILENO, .events = POLLIN}};
    SCOPED_FD heard = open(arguments[1], O_WRONLY | O_CREAT | O_APPEND, 0600);
    SSL_CTX *context = make_identity(arguments[0]);
    nfds_t count = 1;

    for (arguments += 2; *arguments && count < SOCKETS_MAX; arguments++)
        watched[count++] = (struct pollfd){(int)strtol(*arguments, NULL, 10), POLLIN, 0};
    signal(SIGCHLD, SIG_IGN);
    if (!context || heard < 0 || write(STDIN_FILENO, "ok\n", 3) < 0)
        return -1;
    while (poll(watched, count, -1) > 0 && !watched[0].revents)
        for (nfds_t i = 1; i < count; i++)
            if (watched[i].revents)
                answer(watched[i].fd, context, heard);
    return 0;
}
