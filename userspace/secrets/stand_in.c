#include "secrets/stand_in.h"

#include <sys/file.h>

#include "base/fd.h"
#include "base/home_path.h"
#include "base/shared_tree.h"
#include "base/shortage.h"
#include "base/text.h"
#include "secrets/fields.h"

/* 2100, so that the program never tries to refresh it. */
#define FAR_OFF 4102444800000LL

/* Programs read the account from its claims. Without its signature it proves nothing. */
static json_t *unsigned_token(const char *token)
{
    const char *claims = token ? strchr(token, '.') : NULL;
    const char *signature = claims ? strchr(claims + 1, '.') : NULL;

    return signature ? json_sprintf("%.*s.unsigned", (int)(signature - token), token) : NULL;
}

/* Only what the policy names is taken from the real file. With `present` false, it is taken out. */
static int put_login(const struct login *login, bool present, json_t *inside)
{
    const struct login_source *source = &login->source;
    const json_t *real = present ? login->content : NULL;

    VEC_EACH (field, &source->keep)
        if (field_get(real, *field))
            TRY(field_set(inside, *field, json_deep_copy(field_get(real, *field))));
    TRY(field_set(inside, source->token, present ? json_string(login->placeholder) : NULL));
    TRY(field_set(inside, source->refresh_token, present ? json_string("kept-outside") : NULL));
    TRY(field_set(inside, source->id_token, unsigned_token(field_text(real, source->id_token))));
    TRY(field_set(inside, source->refreshed_at, present ? login_time_text(FAR_OFF) : NULL));
    return field_set(inside, source->expires_at, present ? login_time(login, real, FAR_OFF) : NULL);
}

static int write_file(int home, const char *path, const logins *all)
{
    SCOPED_ARENA scratch = {0};
    json_auto_t *before = json_object();
    struct blob text;
    bool any = false;

    if (shared_tree_read(&scratch, home, path, LOGIN_BYTES_MAX, &text) == 0)
        fields_parse(text, &before);
    json_auto_t *inside = json_deep_copy(before);
    NEED(inside);
    /* Logins may share a field, so those that are missing go first. */
    for (int present = 0; present <= 1; present++) {
        VEC_EACH (login, all) {
            if (!text_is(login->inside ?: "", path) || (login->value != NULL) != present)
                continue;
            TRY(put_login(login, present, inside));
            any |= present;
        }
    }
    if (json_equal(inside, before))
        return 0;
    if (!any && json_object_size(inside) == 0)
        return shared_tree_remove(home, path);
    SCOPED_FREE char *dumped = json_dumps(inside, JSON_INDENT(2));
    NEED(dumped);
    return shared_tree_write(home, path, blob_of(dumped));
}

static bool is_first_in_file(const struct login *login, const logins *all)
{
    for (const struct login *earlier = all->at; earlier < login; earlier++)
        if (text_is(earlier->inside ?: "", login->inside))
            return false;
    return true;
}

int stand_ins_write(const char *home, const logins *all)
{
    SCOPED_FD folder = open_exact(AT_FDCWD, home, O_PATH | O_DIRECTORY);
    TRY(folder);
    SCOPED_FD files = open_exact(folder, HOME_FILES, O_PATH | O_DIRECTORY);
    TRY(files);
    SCOPED_FD turn = open_exact(folder, HOME_IMPORTED, O_RDONLY | O_DIRECTORY);
    TRY(turn);

    if (flock(turn, LOCK_EX) < 0)
        return fail_errno("cannot lock %s", home);
    VEC_EACH (login, all) {
        if (!login->inside || !is_first_in_file(login, all))
            continue;
        int result = UNLESS_SHORT(write_file(files, login->inside, all));
        if (result < 0)
            return fail_within(result, "the sandbox's ~/%s", login->inside);
    }
    return 0;
}
