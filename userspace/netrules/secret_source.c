#include "netrules/secret_source.h"

#include <ctype.h>

#include "base/text.h"

int secret_name_check(const char *name)
{
    size_t length = strspn(name, LETTERS_AND_DIGITS "_");

    if (length == 0 || length > 128 || name[length] || isdigit((unsigned char)*name))
        return fail(EINVAL, "a secret is named like a variable, such as API_TOKEN; give its name, "
                            "never its value");
    return 0;
}

static int check_vault(const char *what)
{
    size_t length = strspn(what, LETTERS_AND_DIGITS "/_-.@+=:~");

    if (length == 0 || what[length] != '#' || !what[length + 1])
        return fail(EINVAL, "write vault:PATH#FIELD, such as vault:secret/app#token");
    return 0;
}

int secret_source_parse(struct arena *arena, const char *text, struct secret_source *out)
{
    static const char *const prefixes[] = {
        [SOURCE_ENV] = "env:",     [SOURCE_FILE] = "file:",       [SOURCE_COMMAND] = "command:",
        [SOURCE_VAULT] = "vault:", [SOURCE_LOGIN] = LOGIN_PREFIX, [SOURCE_LENT] = LENT_PREFIX};

    for (enum source_kind kind = 0; kind < COUNT(prefixes); kind++) {
        const char *what = text_after(text, prefixes[kind]);

        if (!what || !*(what += strspn(what, " ")))
            continue;
        if (kind == SOURCE_ENV || kind == SOURCE_LENT)
            TRY(secret_name_check(what));
        if (kind == SOURCE_VAULT)
            TRY(check_vault(what));
        *out = (struct secret_source){.kind = kind, .what = what};
        return kind == SOURCE_LOGIN ? login_source_parse(arena, what, &out->login) : 0;
    }
    return fail(EINVAL, "a secret comes from env:NAME, file:PATH, command:LINE, "
                        "vault:PATH#FIELD or a login; a policy never holds the value");
}

int secret_query_check(const char *name)
{
    if (!*name || name[strspn(name, LETTERS_AND_DIGITS "._~$-")])
        return fail(EINVAL, "'query' takes only the name of a parameter, such as api_key");
    return 0;
}

int secret_header_check(const char *header)
{
    static const char reserved[] = "host,content-length,transfer-encoding,connection,upgrade,te,"
                                   "expect,keep-alive,accept-encoding";
    size_t length = strspn(header, LETTERS_AND_DIGITS "-_.");
    char name[64] = "";

    if (length == 0 || length >= sizeof(name) || header[length] != ':' || !strstr(header, "{}"))
        return fail(EINVAL, "write the header in quotes, with {} for the value, such as "
                            "\"Authorization: Bearer {}\"");
    for (const char *at = header; *at; at++)
        if (iscntrl((unsigned char)*at))
            return fail(EINVAL, "a header cannot hold a control character");
    for (size_t i = 0; i < length; i++)
        name[i] = (char)tolower((unsigned char)header[i]);
    if (text_has_word(reserved, ',', name))
        return fail(EINVAL, "the gateway sets the header '%s' itself", name);
    return 0;
}
