#include "secrets/refresh.h"

#include <poll.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "secrets/fields.h"
#include "secrets/web.h"

/* A program touches its lock while it holds it, so one that is older was left by one that died. */
#define LOCK_STALE_SECONDS 60
#define LOCK_TRIES 700
#define LOCK_REST_MILLISECONDS 100
#define DRAFT_SPARE_BYTES 65536
#define LIFETIME_USUAL 3600 /* seconds */

/* A refresh token may be good for one use, so all that could fail to save the next comes first. */
struct refresh {
    const struct login *login;
    struct arena arena;
    char *path, *draft_path;
    int folder, draft;
    bool locked;
};

static void refresh_close(struct refresh *refresh)
{
    if (refresh->draft_path)
        unlink(refresh->draft_path);
    if (refresh->locked)
        rmdir(refresh->login->lock);
    fd_close(&refresh->draft);
    fd_close(&refresh->folder);
    free(refresh->path);
    arena_free(&refresh->arena);
}

static int take_programs_lock(struct refresh *refresh)
{
    const char *lock = refresh->login->lock;
    struct pollfd supervisor = {.fd = STDIN_FILENO, .events = POLLIN};
    struct stat status;

    for (int tries = 0; mkdir(lock, 0700) < 0; tries++) {
        if (errno != EEXIST || tries == LOCK_TRIES)
            return fail_errno("cannot take the lock %s", lock);
        if (lstat(lock, &status) == 0 && time(NULL) - status.st_mtime > LOCK_STALE_SECONDS &&
            rmdir(lock) == 0)
            continue;
        if (poll(&supervisor, 1, LOCK_REST_MILLISECONDS) > 0)
            return fail(ECANCELED, "the sandbox ended while %s was locked", lock);
    }
    refresh->locked = true;
    return 0;
}

/* Runs take turns by a lock on the file's folder, which leaves nothing there. */
static int begin(struct refresh *refresh)
{
    const struct login *login = refresh->login;
    struct stat status;

    if (!(refresh->path = realpath(login->path, NULL)) || stat(refresh->path, &status) < 0)
        return fail_errno("cannot find %s", login->path);
    const char *folder = path_parent(&refresh->arena, refresh->path);
    char *draft = arena_printf(&refresh->arena, "%s.XXXXXX", refresh->path);
    NEED(folder && draft);
    TRY(refresh->folder = open_exact(AT_FDCWD, folder, O_RDONLY | O_DIRECTORY));
    if (flock(refresh->folder, LOCK_EX) < 0)
        return fail_errno("cannot lock %s", folder);
    if (login->lock)
        TRY(take_programs_lock(refresh));
    if ((refresh->draft = mkostemp(draft, O_CLOEXEC)) >= 0)
        refresh->draft_path = draft;
    if (refresh->draft < 0 || fchmod(refresh->draft, status.st_mode & 0777) < 0 ||
        (errno = posix_fallocate(refresh->draft, 0, status.st_size * 2 + DRAFT_SPARE_BYTES)))
        return fail_errno("a new token could not be saved in %s", folder);
    return 0;
}

static char *encode_form(struct arena *arena, json_t *members)
{
    char *text = "";
    const char *name;
    json_t *value;

    json_object_foreach (members, name, value) {
        const char *encoded = web_escape(arena, json_string_value(value), "");

        if (!encoded ||
            !(text = arena_printf(arena, "%s%s%s=%s", text, *text ? "&" : "", name, encoded)))
            return NULL;
    }
    return text;
}

/* Of a refusal only its code is shown, since the rest might repeat the token. */
static int refused(int status, const json_t *answer)
{
    const char *code = field_text(answer, "error") ?: field_text(answer, "error.code") ?: "";

    return fail(status == 400 || status == 401 ? EACCES : EREMOTEIO, "the server answered %d %s",
                status, code[strspn(code, LOWER_CASE "_")] ? "" : code);
}

static int ask(struct refresh *refresh, const char *token, json_t **answer)
{
    const struct login_source *source = &refresh->login->source;
    bool json = text_is(source->encoding ?: "", "json");
    json_auto_t *members =
        json_pack("{ss ss ss* ss*}", "grant_type", "refresh_token", "refresh_token", token,
                  "client_id", source->client_id, "client_secret", source->client_secret);
    SCOPED_FREE char *dumped = json_dumps(members, JSON_COMPACT);
    struct web_response response;
    const struct web_request request = {
        .server = source->token_url,
        .method = "POST",
        .path = strchr(source->token_url + strlen("https://"), '/'),
        .headers =
            json ? "User-Agent: bailey\r\nContent-Type: application/json\r\n"
                 : "User-Agent: bailey\r\nContent-Type: application/x-www-form-urlencoded\r\n",
        .body = json ? dumped : encode_form(&refresh->arena, members),
        .proxy = refresh->login->proxy};

    NEED(members && request.body);
    TRY(web_call(&refresh->arena, &request, &response));
    fields_parse(response.body, answer);
    if (response.status != 200)
        return refused(response.status, *answer);
    return field_text(*answer, "access_token") ? 0 : fail(EBADMSG, "the server gave no token");
}

static int take_answer(const struct login *login, const json_t *answer, json_t *content)
{
    const struct login_source *source = &login->source;
    const char *const fields[][2] = {{"access_token", source->token},
                                     {"refresh_token", source->refresh_token},
                                     {"id_token", source->id_token}};
    int64_t seconds = (int64_t)MIN(json_count(answer, "expires_in") ?: LIFETIME_USUAL, INT32_MAX);

    ARRAY_EACH (field, fields)
        if (field_text(answer, (*field)[0]))
            TRY(field_set(content, (*field)[1], json_incref(field_get(answer, (*field)[0]))));
    TRY(field_set(content, source->refreshed_at, login_time_text(login_now())));
    return field_set(content, source->expires_at,
                     login_time(login, content, login_now() + seconds * 1000));
}

static int write_whole(int fd, const json_t *content)
{
    if (json_dumpfd(content, fd, JSON_INDENT(2)) < 0 || ftruncate(fd, lseek(fd, 0, SEEK_CUR)) < 0)
        return -1;
    return fsync(fd);
}

/* A file that is a mount point, as in a container, can only be written in place. */
static int save(struct refresh *refresh, const json_t *content)
{
    const char *draft = refresh->draft_path;

    if (write_whole(refresh->draft, content) < 0)
        return fail_errno("the new token was not saved in %s", refresh->path);
    refresh->draft_path = NULL;
    if (rename(draft, refresh->path) < 0) {
        SCOPED_FD fd = open(refresh->path, O_WRONLY | O_CLOEXEC);

        if (fd < 0 || write_whole(fd, content) < 0)
            return fail_errno("the new token is in %s, which could not take the place of %s", draft,
                              refresh->path);
        unlink(draft);
    }
    fsync(refresh->folder);
    return 0;
}

static bool is_current(const struct login *login, const json_t *content)
{
    return json_equal(field_get(content, login->source.token),
                      field_get(login->content, login->source.token));
}

int login_refresh(const struct login *login)
{
    SCOPED(refresh_close) struct refresh refresh = {.login = login, .folder = -1, .draft = -1};
    json_auto_t *before = NULL, *answer = NULL, *after = NULL;

    TRY(begin(&refresh));
    TRY(login_read(login, &before));
    if (!is_current(login, before))
        return 0;
    const char *token = field_text(before, login->source.refresh_token);
    if (!token)
        return fail(EACCES, "it has no refresh token");
    TRY(ask(&refresh, token, &answer));
    /* The program may have written other fields meanwhile, or logged out, or in again. */
    if (login_read(login, &after) < 0)
        after = json_incref(before);
    if (!is_current(login, after))
        return 0;
    TRY(take_answer(login, answer, after));
    return save(&refresh, after);
}
