#include "secrets/login.h"

#include <fcntl.h>
#include <time.h>

#include "base/home_path.h"
#include "base/replace.h"
#include "secrets/fields.h"

/* As seconds this is the year 5138, and as milliseconds 1973. */
#define SECONDS_MAX 100000000000.0

int64_t login_now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_REALTIME, &time);
    return (int64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

static int find(struct arena *arena, const char *text, const char **host, const char **inside)
{
    struct home_path path;

    TRY(home_path_parse(arena, text, &path));
    NEED(*host = home_path_on_host(arena, &path, getenv("HOME") ?: ""));
    *inside = home_path_below(&path);
    return 0;
}

int login_open(struct arena *arena, struct login *login)
{
    if (login->source.lock)
        TRY(find(arena, login->source.lock, &login->lock, &(const char *){NULL}));
    return login->source.file ? find(arena, login->source.file, &login->path, &login->inside) : 0;
}

int login_read(const struct login *login, json_t **content)
{
    SCOPED_ARENA scratch = {0};
    struct blob text;
    int result =
        login->path ? file_load(&scratch, AT_FDCWD, login->path, LOGIN_BYTES_MAX, &text) : -ENOENT;

    if (result < 0)
        return result == -ENOENT || result == -ENOTDIR ? 0 : result;
    result = text.size ? fields_parse(text, content) : fail(ENODATA, "it is empty");
    return result < 0 ? fail_within(result, "%s", login->path) : 0;
}

int64_t login_expiry(const struct login *login, const json_t *content)
{
    const json_t *field = field_get(content, login->source.expires_at);
    double time = json_number_value(field);

    if (!json_is_number(field))
        return token_expiry(field_text(content, login->source.token) ?: "") * 1000;
    if (time < 1 || time > SECONDS_MAX * 1000)
        return time < 1;
    return (int64_t)(time < SECONDS_MAX ? time * 1000 : time);
}

json_t *login_time(const struct login *login, const json_t *content, int64_t time)
{
    double was = json_number_value(field_get(content, login->source.expires_at));

    return json_integer(was >= 1000000000 && was < SECONDS_MAX ? time / 1000 : time);
}

json_t *login_time_text(int64_t time)
{
    char text[32] = "";
    struct tm parts;

    if (gmtime_r(&(time_t){time / 1000}, &parts))
        strftime(text, sizeof(text), "%FT%TZ", &parts);
    return json_string(text);
}
