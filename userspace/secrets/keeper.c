#include "secrets/keeper.h"

#include <sys/param.h>
#include <unistd.h>

#include "base/text.h"
#include "secrets/fields.h"
#include "secrets/refresh.h"
#include "secrets/source.h"

/* Programs refresh their own login in its last five minutes, so going earlier avoids a race. */
#define EARLY_MILLISECONDS 600000
#define TOO_SHORT_MILLISECONDS 10000 /* for a token to start with */
#define RETRY_MILLISECONDS 15000
#define REREAD_TRIES 5
#define REREAD_MICROSECONDS 100000

bool keeper_watches(const struct login *login)
{
    return login->source.token_url && login->value && !login_variable(&login->source);
}

/* Returns 1 if the file has a new token. After a logout the old one stays, and the server decides.
 */
static int follow(struct arena *arena, struct login *login)
{
    json_auto_t *content = NULL;

    TRY(login_read(login, &content));
    const char *token = field_text(content, login->source.token);
    if (!token || text_is(token, field_text(login->content, login->source.token) ?: ""))
        return 0;
    TRY(source_check_value(arena, blob_of(token), &login->value));
    json_decref(login->content);
    login->content = json_incref(content);
    login->has_failed = false;

    /* Waiting for half of what is left keeps runs from refreshing a short-lived token in turn. */
    int64_t expiry = login->source.token_url ? login_expiry(login, content) : 0, now = login_now();
    int64_t halfway = now + MAX((expiry - now) / 2, KEEPER_MILLISECONDS);
    login->refresh_at = expiry ? MAX(expiry - EARLY_MILLISECONDS, halfway) : 0;
    return 1;
}

/* Some programs write their file in place, and one that has won a race needs time to save it. */
static int follow_patiently(struct arena *arena, struct login *login, bool expects_change)
{
    for (int tries = 1;; tries++) {
        int result = follow(arena, login);
        bool unfinished = result == -EBADMSG || result == -ENODATA;

        if (tries == REREAD_TRIES || !(unfinished || (result == 0 && expects_change)))
            return result;
        usleep(REREAD_MICROSECONDS);
    }
}

static bool refresh(struct arena *arena, struct login *login)
{
    int result = login_refresh(login);
    SCOPED_FREE char *why = strdup(result < 0 ? error_message() : "the token is the same");

    if (follow_patiently(arena, login, true) > 0)
        return true;
    login->refresh_at = result == -EACCES ? 0 : login_now() + RETRY_MILLISECONDS;
    if (!login->has_failed)
        say("warning: cannot refresh the login in %s: %s%s", login->path, why ?: "out of memory",
            result == -EACCES ? "; log in again outside the sandbox" : "");
    login->has_failed = true;
    return false;
}

int keeper_start(struct arena *arena, struct login *login)
{
    const char *variable = login_variable(&login->source);

    TRY(login_open(arena, login));
    if (variable)
        return source_check_value(arena, blob_of(variable), &login->value);
    int result = follow_patiently(arena, login, false);
    /* The program may still read its file, and the policy may have another key. */
    if (result == -EBADMSG || result == -EFBIG)
        say("warning: secret %s has no value: %s", login->name, error_message());
    else if (result < 0 && result != -ENODATA)
        return result;
    if (login->refresh_at &&
        login_expiry(login, login->content) < login_now() + TOO_SHORT_MILLISECONDS)
        refresh(arena, login);
    return 0;
}

bool keeper_tend(struct arena *arena, struct login *login)
{
    if (!keeper_watches(login))
        return false;
    return follow(arena, login) > 0 ||
           (login->refresh_at && login->refresh_at <= login_now() && refresh(arena, login));
}

int keeper_warn_if_none(struct arena *arena, const logins *all)
{
    strings places = {0};
    const char *list = "";

    VEC_EACH (login, all)
        if (login->value)
            return 0;
    VEC_EACH (login, all) {
        const char *own[] = {login->source.variable, login->path};

        ARRAY_EACH (place, own) {
            if (!*place || strings_have(&places, *place))
                continue;
            NEED(list = arena_printf(arena, "%s%s%s", list, places.count ? ", " : "", *place));
            TRY(VEC_PUSH(arena, &places, *place));
        }
    }
    if (places.count)
        say("warning: there is no key or login in %s; set one, or log in outside the sandbox",
            list);
    return 0;
}
