#include "netrules/remedy.h"

#include <ctype.h>

#include "base/text.h"
#include "netrules/address.h"
#include "netrules/url_path.h"

/* With these, a rule for any name fits in a remedy. */
#define METHOD_SIZE 64
#define PATTERN_SIZE 600

int remedy_check_rule(const char *rule)
{
    if (host_rule_is(rule))
        return host_rule_parse(rule, &(struct host_rule){0});
    return address_rule_parse(rule, true, &(struct address_rule){0});
}

/* A remedy may be pasted into a shell, and the sandbox chose what it names. */
void remedy_allow(const char *rule, char remedy[REMEDY_SIZE])
{
    const char *quote = rule[strspn(rule, LETTERS_AND_DIGITS "/._-:")] ? "'" : "";

    if (remedy_check_rule(rule) < 0)
        snprintf(remedy, REMEDY_SIZE, "none: %s", error_message());
    else if (strchr(rule, '\'') ||
             snprintf(remedy, REMEDY_SIZE, "add --allow %s%s%s", quote, rule, quote) >= REMEDY_SIZE)
        snprintf(remedy, REMEDY_SIZE, "add a rule for it to net.allow");
}

/* A rule matches a method without case. One that cannot be written leaves the method open. */
static void write_method(const char *method, char out[METHOD_SIZE])
{
    size_t length = strnlen(method, METHOD_SIZE);

    for (size_t i = 0; i < length; i++)
        out[i] = (char)toupper((unsigned char)method[i]);
    if (length == METHOD_SIZE || strchr(method, '\'') ||
        !method_is_valid((struct blob){out, length})) {
        *out = '*';
        length = 1;
    }
    out[length] = '\0';
}

/*
 * Escapes what would be a wildcard, end the shell's quotes, or be changed on its way to a terminal.
 * A path that is too long gives the pattern for a folder above it.
 */
static void write_pattern(const char *path, char out[PATTERN_SIZE])
{
    char *end = out;

    for (; *path && *path != '?' && end < out + PATTERN_SIZE - sizeof("%00**"); path++) {
        if ((unsigned char)*path > '~' || strchr("*'\"\\", *path))
            end += snprintf(end, sizeof("%00"), "%%%02X", (unsigned char)*path);
        else
            *end++ = *path;
    }
    *end = '\0';
    if (*path && *path != '?')
        memcpy(strrchr(out, '/'), "/**", sizeof("/**"));
}

void remedy_rule_for_request(const struct egress *egress, const struct egress_request *request,
                             char rule[REMEDY_SIZE])
{
    char method[METHOD_SIZE], pattern[PATTERN_SIZE], port[8] = "";

    if (!url_path_is_plain(request->path) || egress_allows_by_secret(egress, request->name)) {
        snprintf(rule, REMEDY_SIZE, "%s:%u", request->name, request->port);
    } else {
        write_method(request->method, method);
        write_pattern(request->path, pattern);
        if (request->port != (request->tls ? 443 : 80))
            snprintf(port, sizeof(port), ":%u", request->port);
        snprintf(rule, REMEDY_SIZE, "%s %s://%s%s%s", method, request->tls ? "https" : "http",
                 request->name, port, pattern);
    }
}

void remedy_allow_request(const struct egress *egress, const struct egress_request *request,
                          char remedy[REMEDY_SIZE])
{
    char rule[REMEDY_SIZE];

    remedy_rule_for_request(egress, request, rule);
    remedy_allow(rule, remedy);
}
