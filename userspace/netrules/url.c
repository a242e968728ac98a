#include "netrules/url.h"

#include <ctype.h>

#include "base/error.h"
#include "base/text.h"
#include "netrules/url_path.h"

#define LABEL_MAX 63

/* inet_aton() takes "2852039166" and "0xa9fea9fe", so such a last label is never a name. */
static bool is_number(const char *label)
{
    const char *hex = text_after(label, "0x");

    return hex ? !hex[strspn(hex, HEX_DIGITS)] : !label[strspn(label, "0123456789")];
}

bool host_name_read(const char *text, size_t length, char name[HOST_NAME_SIZE])
{
    size_t label = 0;

    if (length > 0 && text[length - 1] == '.')
        length--;
    if (length >= HOST_NAME_SIZE)
        return false;
    for (size_t i = 0; i < length; i++) {
        unsigned char byte = text[i];

        if (byte == '.' && i > label)
            label = i + 1;
        else if (byte > 127 || !(isalnum(byte) || byte == '-' || byte == '_') ||
                 i - label == LABEL_MAX)
            return false;
        name[i] = (char)tolower(byte);
    }
    name[length] = '\0';
    return !is_number(name + label);
}

static int read_scheme(const char **cursor, enum scheme *out)
{
    static const char *const names[] = {[SCHEME_TCP] = "tcp://",
                                        [SCHEME_UDP] = "udp://",
                                        [SCHEME_HTTP] = "http://",
                                        [SCHEME_HTTPS] = "https://"};

    for (enum scheme scheme = SCHEME_TCP; scheme <= SCHEME_HTTPS; scheme++) {
        if (strncasecmp(*cursor, names[scheme], strlen(names[scheme])) == 0) {
            *cursor += strlen(names[scheme]);
            *out = scheme;
            return 0;
        }
    }
    if (text_after(*cursor + strcspn(*cursor, ":/"), "://"))
        return fail(EINVAL, "the scheme must be https, http, tcp or udp");
    return 0;
}

static int read_port(const char *text, size_t length, uint16_t *out)
{
    unsigned port = 0;

    for (size_t i = 0; i < length && port <= UINT16_MAX; i++)
        port = isdigit((unsigned char)text[i]) ? port * 10 + (text[i] - '0') : UINT16_MAX + 1;
    if (port == 0 || port > UINT16_MAX)
        return fail(EINVAL, "the port must be a number from 1 to 65535");
    *out = port;
    return 0;
}

int url_parse(const char *text, struct url *out)
{
    struct url url = {0};

    TRY(read_scheme(&text, &url.scheme));
    url.wildcard = text_after(text, "*.");
    text += url.wildcard ? 2 : 0;
    url.path = text + strcspn(text, "/?#");
    const char *colon = text + strcspn(text, ":/?#");

    if (memchr(text, '@', url.path - text))
        return fail(EINVAL, "a URL here cannot hold a user name or a password");
    if (memchr(text, '*', colon - text))
        return fail(EINVAL, "a wildcard is '*.' before a name, as in *.example.com");
    if (!host_name_read(text, colon - text, url.name))
        return fail(EINVAL, "it needs a host name of ASCII letters, digits, '-', '_' and dots");
    if (colon < url.path)
        TRY(read_port(colon + 1, url.path - colon - 1, &url.port));
    *out = url;
    return 0;
}

uint16_t url_port(const struct url *url)
{
    if (url->port || (url->scheme != SCHEME_HTTP && url->scheme != SCHEME_HTTPS))
        return url->port;
    return url->scheme == SCHEME_HTTP ? 80 : 443;
}

bool host_rule_is(const char *text)
{
    if (strncasecmp(text, "tcp://", 6) == 0 || strncasecmp(text, "udp://", 6) == 0)
        text += 6;
    if (strchr(text, ' ') || strstr(text, "://"))
        return true;
    size_t length = strcspn(text, "/");
    const char *colon = memchr(text, ':', length);

    if (*text == '[' || colon != memrchr(text, ':', length))
        return false;
    return strspn(text, "0123456789.") < strcspn(text, ":/");
}

bool method_is_valid(struct blob method)
{
    bool has_letter = false;

    for (size_t i = 0; i < method.size; i++) {
        if (!method.data[i] || !strchr(UPPER_CASE DIGITS "-!#$%&'*+.^_`|~", method.data[i]))
            return false;
        has_letter |= isupper((unsigned char)method.data[i]) != 0;
    }
    return has_letter;
}

/* Whether the text up to the first space is a list of methods. Two commas count as one. */
static bool are_methods(const char *text)
{
    for (;; text += strspn(text, ",")) {
        size_t length = strcspn(text, ", ");

        if (!method_is_valid((struct blob){text, length}))
            return false;
        text += length;
        if (*text != ',')
            return true;
    }
}

static int read_methods(const char **cursor, struct blob *out)
{
    const char *text = *cursor;
    size_t length = strcspn(text, " ");

    if (!text[length])
        return 0;
    *cursor += length + strspn(text + length, " ");
    if (length == 1 && *text == '*')
        return 0;
    if (!are_methods(text))
        return fail(EINVAL, "write one rule an entry, with any method in capitals, as in "
                            "'GET,HEAD https://example.com/**'");
    *out = (struct blob){text, length};
    return 0;
}

static int check_path(const char *path)
{
    if (strpbrk(path, "?#"))
        return fail(EINVAL, "rules match the path alone; leave out the query and the fragment");
    if (strlen(path) > HOST_PATH_MAX)
        return fail(EINVAL, "the path is longer than %d bytes", HOST_PATH_MAX);
    if (!url_path_is_plain(path))
        return fail(EINVAL, "the path holds a space, a control character, '.' or '..'");
    return 0;
}

static int parse_rule(const char *text, struct host_rule *rule)
{
    const char *rest = text;

    TRY(read_methods(&rest, &rule->methods));
    TRY(url_parse(rest, &rule->url));
    const struct url *url = &rule->url;
    bool web = url->scheme == SCHEME_HTTP || url->scheme == SCHEME_HTTPS;

    if (text_is(url->name, "localhost") || text_is(url->name, HOST_FORWARDER_NAME))
        return fail(EINVAL, "that name is inside the sandbox; the host's loopback is %s:PORT",
                    HOST_LOOPBACK_NAME);
    /* A URL pasted from a browser ends in a slash, and means the host. */
    if (rest == text && (!*url->path || text_is(url->path, "/")))
        return 0;
    if (!web)
        return fail(EINVAL, "a method or a path needs a URL that starts with https:// or http://");
    rule->path = *url->path ? url->path : "/**";
    return check_path(rule->path);
}

int host_rule_parse(const char *text, struct host_rule *out)
{
    struct host_rule rule = {0};
    int result = parse_rule(text, &rule);

    if (result < 0)
        return fail_within(result, "'%s'", text);
    *out = rule;
    return 0;
}
