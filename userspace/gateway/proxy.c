#include "gateway/proxy.h"

#include <arpa/inet.h>

#include "base/base64.h"
#include "base/text.h"
#include "netrules/address.h"

#define REPLY_MAX 16384

static int read_credentials(struct arena *arena, const char *text, size_t length,
                            struct proxy *proxy)
{
    char *plain = arena_alloc(arena, length + 2, 1), *out = plain;

    NEED(plain);
    for (size_t at = 0; at < length;)
        *out++ = (char)percent_decode_next((struct blob){text, length}, &at);
    if (!memchr(text, ':', length))
        *out++ = ':';
    NEED(proxy->credentials = base64_encode(arena, (struct blob){plain, out - plain}));
    NEED(proxy->authorization = arena_printf(arena, "Basic %s", proxy->credentials));
    return needle_make(arena, blob_of(proxy->credentials), &proxy->needle);
}

static int read_host(struct arena *arena, const char *text, struct proxy *proxy)
{
    struct address_rule address;
    struct url url;

    if (host_rule_is(text)) {
        if (url_parse(text, &url) < 0 || url.wildcard)
            return fail(EINVAL, "HTTPS_PROXY has no valid host and port");
        proxy->port = url.port;
        NEED(proxy->host.text = arena_strdup(arena, url.name));
        return 0;
    }
    if (address_rule_parse(text, true, &address) < 0 || address.prefix != 128)
        return fail(EINVAL, "HTTPS_PROXY has no valid address and port");
    proxy->host.text = text;
    proxy->is_address = true;
    proxy->address = address.network;
    proxy->port = address.port;
    return 0;
}

int proxy_parse(struct arena *arena, const char *url, const char *exceptions, struct proxy **out)
{
    struct proxy *proxy = arena_alloc(arena, 1, sizeof(*proxy));

    NEED(proxy);
    NEED(proxy->exceptions = arena_strdup(arena, exceptions ? exceptions : ""));
    if (strncasecmp(url, "http://", 7) == 0)
        url += 7;
    else if (strstr(url, "://"))
        return fail(EINVAL, "HTTPS_PROXY must be an http:// proxy; unset it to connect directly");
    const char *at = strrchr(url, '@');
    if (at) {
        TRY(read_credentials(arena, url, at - url, proxy));
        url = at + 1;
    }
    const char *host = arena_strndup(arena, url, strcspn(url, "/"));
    NEED(host);
    TRY(read_host(arena, host, proxy));
    proxy->port = proxy->port ? proxy->port : 80;
    *out = proxy;
    return 0;
}

/* As in curl, an entry covers its name and all below it. */
static bool excepts(const char *entry, size_t length, const char *name, uint16_t port)
{
    char text[HOST_NAME_SIZE + 8];
    struct url url;

    if (length == 1 && *entry == '*')
        return true;
    if (length >= sizeof(text))
        return false;
    *(char *)mempcpy(text, entry, length) = '\0';
    if (url_parse(text + (*text == '.'), &url) < 0 || (url.port && url.port != port) ||
        !text_ends_with(name, url.name))
        return false;
    size_t before = strlen(name) - strlen(url.name);
    return before == 0 || name[before - 1] == '.';
}

bool proxy_serves(const struct proxy *proxy, const char *name, uint16_t port)
{
    if (!proxy || text_is(name, HOST_LOOPBACK_NAME))
        return false;
    for (const char *entry = proxy->exceptions; *entry; entry += strspn(entry, ", ")) {
        size_t length = strcspn(entry, ", ");

        if (excepts(entry, length, name, port))
            return false;
        entry += length;
    }
    return true;
}

int proxy_write_request(const struct proxy *proxy, const char *name, uint16_t port,
                        struct evbuffer *out)
{
    const char *credentials = proxy->credentials;

    return evbuffer_add_printf(out, "CONNECT %s:%u HTTP/1.1\r\nHost: %s:%u\r\n%s%s%s\r\n", name,
                               port, name, port, credentials ? "Proxy-Authorization: Basic " : "",
                               credentials ? credentials : "", credentials ? "\r\n" : "");
}

/* A wrong password, or a server that the proxy cannot reach, would fail again. */
bool proxy_may_relay(int status, uint16_t port)
{
    return port != 443 && ((status / 100 == 4 && status != 401 && status != 407) || status == 501);
}

int proxy_read_reply(struct evbuffer *in)
{
    struct evbuffer_ptr end = evbuffer_search(in, "\r\n\r\n", 4, NULL);
    char line[sizeof("HTTP/1.1 200")] = "";

    if (end.pos < 0)
        return evbuffer_get_length(in) > REPLY_MAX ? -1 : 0;
    evbuffer_copyout(in, line, sizeof(line) - 1);
    evbuffer_drain(in, end.pos + 4);
    if (!text_after(line, "HTTP/1.") || line[8] != ' ' || strspn(line + 9, "0123456789") != 3 ||
        line[9] == '0')
        return -1;
    return (int)strtol(line + 9, NULL, 10);
}
