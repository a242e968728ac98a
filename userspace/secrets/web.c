#include "secrets/web.h"

#include <llhttp.h>
#include <netdb.h>
#include <openssl/err.h>
#include <openssl/http.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/text.h"
#include "gateway/buffer.h"
#include "gateway/proxy.h"

#define WAIT_SECONDS 15

char *web_escape(struct arena *arena, const char *text, const char *kept)
{
    char *escaped = arena_alloc(arena, strlen(text) + 1, 3);

    for (char *end = escaped; end && *text; text++)
        end += snprintf(end, 4,
                        strchr(LETTERS_AND_DIGITS "-._~", *text) || strchr(kept, *text) ? "%c"
                                                                                        : "%%%02X",
                        (unsigned char)*text);
    return escaped;
}

struct parsed {
    char *body;
    size_t size;
    bool complete;
};

static int on_body(llhttp_t *parser, const char *data, size_t size)
{
    struct parsed *parsed = parser->data;

    memcpy(parsed->body + parsed->size, data, size);
    parsed->size += size;
    return 0;
}

static int on_complete(llhttp_t *parser)
{
    struct parsed *parsed = parser->data;

    parsed->complete = parser->status_code >= 200;
    return parsed->complete ? HPE_PAUSED : 0;
}

int web_parse(struct arena *arena, struct blob bytes, struct web_response *out)
{
    static const llhttp_settings_t settings = {.on_body = on_body,
                                               .on_message_complete = on_complete};
    struct parsed parsed = {.body = arena_alloc(arena, bytes.size + 1, 1)};
    llhttp_t parser;

    NEED(parsed.body);
    llhttp_init(&parser, HTTP_RESPONSE, &settings);
    parser.data = &parsed;
    if (llhttp_execute(&parser, bytes.data, bytes.size) == HPE_OK)
        llhttp_finish(&parser);
    if (!parsed.complete)
        return fail(EBADMSG, "its answer is not a whole HTTP response");
    *out = (struct web_response){parser.status_code, {parsed.body, parsed.size}};
    return 0;
}

struct web_connection {
    char *host, *port;
    const char *bare_host; /* without the brackets of an IPv6 address */
    int fd;
    SSL_CTX *context;
    BIO *stream;
};

static void connection_close(struct web_connection *connection)
{
    BIO_free_all(connection->stream);
    SSL_CTX_free(connection->context);
    fd_close(&connection->fd);
    OPENSSL_free(connection->host);
    OPENSSL_free(connection->port);
    ERR_clear_error();
}

static int connect_to(struct web_connection *connection, const char *host, const char *port)
{
    const struct timeval wait = {.tv_sec = WAIT_SECONDS};
    struct addrinfo *list;
    int result = getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &list);

    if (result != 0)
        return fail(EHOSTUNREACH, "cannot resolve %s: %s", host, gai_strerror(result));
    for (const struct addrinfo *at = list; at && connection->fd < 0; at = at->ai_next) {
        SCOPED_FD fd = socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

        if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &wait, sizeof(wait)) < 0 ||
            setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &wait, sizeof(wait)) < 0 ||
            connect(fd, at->ai_addr, at->ai_addrlen) < 0)
            result = fail_errno("cannot connect to %s:%s", host, port);
        else
            connection->fd = fd_take(&fd);
    }
    freeaddrinfo(list);
    return connection->fd < 0 ? result : 0;
}

static int start_tls(struct web_connection *connection, const char *ca_file)
{
    SSL_CTX *context = connection->context = SSL_CTX_new(TLS_client_method());
    SSL *tls = NULL;

    NEED(context);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
    if (!(ca_file ? SSL_CTX_load_verify_file(context, ca_file)
                  : SSL_CTX_set_default_verify_paths(context)))
        return fail(EINVAL, "cannot load the CA file %s", ca_file ? ca_file : "of the host");
    BIO *layer = BIO_new_ssl(context, 1);
    NEED(layer);
    connection->stream = BIO_push(layer, connection->stream);
    BIO_get_ssl(layer, &tls);
    if (!X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(tls), connection->bare_host))
        NEED(SSL_set_tlsext_host_name(tls, connection->bare_host) &&
             SSL_set1_host(tls, connection->bare_host));
    if (BIO_do_handshake(layer) == 1)
        return 0;
    long verdict = SSL_get_verify_result(tls);
    return fail(EPROTO, "TLS to %s failed: %s", connection->host,
                verdict == X509_V_OK ? "no handshake" : X509_verify_cert_error_string(verdict));
}

static int open_tunnel(const struct proxy *proxy, struct web_connection *connection, int port)
{
    SCOPED_BUFFER request = evbuffer_new();
    SCOPED_BUFFER reply = evbuffer_new();
    char number[8];
    int status = 0;

    NEED(request && reply && proxy_write_request(proxy, connection->host, port, request) > 0);
    snprintf(number, sizeof(number), "%u", proxy->port);
    const char *host = proxy->host.text + (*proxy->host.text == '[');
    SCOPED_FREE char *bare = strndup(host, strcspn(host, host == proxy->host.text ? ":" : "]"));
    NEED(bare);
    TRY(connect_to(connection, bare, number));
    if (evbuffer_write(request, connection->fd) > 0)
        while (status == 0 && evbuffer_read(reply, connection->fd, -1) > 0)
            status = proxy_read_reply(reply);
    return status == 200 ? 0 : fail(ECONNREFUSED, "the proxy gives no way to %s", connection->host);
}

static int connection_open(struct arena *arena, const struct web_request *request,
                           struct web_connection *connection)
{
    int tls, port;

    if (!strstr(request->server, "://") ||
        !OSSL_HTTP_parse_url(request->server, &tls, NULL, &connection->host, &connection->port,
                             &port, NULL, NULL, NULL))
        return fail(EINVAL, "its address is not a URL such as https://vault.example.com:8200");
    const char *host = connection->host + (*connection->host == '[');
    NEED(connection->bare_host = arena_strndup(arena, host, strcspn(host, "]")));
    TRY(proxy_serves(request->proxy, connection->host, port)
            ? open_tunnel(request->proxy, connection, port)
            : connect_to(connection, connection->bare_host, connection->port));
    NEED(connection->stream = BIO_new_socket(connection->fd, BIO_NOCLOSE));
    return tls ? start_tls(connection, request->ca_file) : 0;
}

int web_call(struct arena *arena, const struct web_request *request, struct web_response *out)
{
    SCOPED(connection_close) struct web_connection connection = {.fd = -1};
    SCOPED_FREE char *bytes = malloc(WEB_BODY_MAX);
    size_t size = 0;

    NEED(bytes);
    TRY(connection_open(arena, request, &connection));
    const char *text = arena_printf(
        arena,
        "%s %s HTTP/1.1\r\nHost: %s:%s\r\nConnection: close\r\n%sContent-Length: %zu\r\n\r\n%s",
        request->method, request->path, connection.host, connection.port, request->headers,
        strlen(request->body), request->body);
    NEED(text);
    if (BIO_write(connection.stream, text, (int)strlen(text)) != (int)strlen(text))
        return fail(EPIPE, "cannot send the request");
    for (int got;
         (got = BIO_read(connection.stream, bytes + size, (int)(WEB_BODY_MAX - size))) > 0;)
        size += got;
    if (size == 0 && BIO_should_retry(connection.stream))
        return fail(ETIMEDOUT, "no answer within %d seconds", WAIT_SECONDS);
    return web_parse(arena, (struct blob){bytes, size}, out);
}
