#include "daemon/callers.h"

#include <fcntl.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>

#include "base/replace.h"
#include "base/shortage.h"
#include "base/text.h"
#include "ipc/protocol.h"

#define KEY_RATE 1000 /* calls a second */
#define DEFAULT_POLICY "medium"

bool file_has_changed(const char *path, struct stat *seen)
{
    const struct stat before = *seen;

    if (stat(path, seen) < 0)
        *seen = (struct stat){0};
    return seen->st_ino != before.st_ino || seen->st_size != before.st_size ||
           nanoseconds(seen->st_ctim) != nanoseconds(before.st_ctim);
}

static int find_user(struct caller_rights *user)
{
    const struct passwd *entry = getpwnam(user->name);
    unsigned long long uid = strtoull(user->name, NULL, 10);

    if (entry)
        user->number = entry->pw_uid;
    else if (text_is(user->name, "*"))
        user->number = ANY_USER;
    else if (!user->name[strspn(user->name, DIGITS)] && uid < KEY_CALLER_FIRST)
        user->number = uid;
    else
        return fail(ENOENT, "there is no user %s", user->name);
    return 0;
}

static int load(struct callers *callers)
{
    const char *path = callers->settings->keys;
    struct blob text;
    key_lines lines;

    arena_free(&callers->arena);
    callers->lines = (key_lines){0};
    TRY(file_load(&callers->arena, AT_FDCWD, path, KEY_FILE_BYTES_MAX, &text));
    if (callers->seen.st_mode & 022)
        return fail(EPERM, "%s must be writable by its owner alone", path);
    TRY(key_file_parse(&callers->arena, path, text, &lines));
    VEC_EACH (line, &lines)
        if (!line->hash && find_user(line) < 0)
            return fail_within(-ENOENT, "%s:%u", path, line->line);
    callers->lines = lines;
    return 0;
}

int callers_open(struct callers *callers, const struct settings *settings)
{
    callers->settings = settings;
    if (!settings->keys)
        return 0;
    if (!file_has_changed(settings->keys, &callers->seen))
        return fail_errno("--keys: make %s with --new-key NAME", settings->keys);
    return load(callers);
}

void callers_refresh(struct callers *callers)
{
    if (!callers->settings->keys || !file_has_changed(callers->settings->keys, &callers->seen))
        return;
    int result = load(callers);
    if ((callers->is_broken = result < 0))
        print_line(stderr, "baileyd: only root may call until this is mended: %s", error_message());
    if (is_shortage(-result))
        callers->seen = (struct stat){0};
}

struct caller_rights *callers_rights(const struct callers *callers,
                                     const struct principal *principal)
{
    static struct caller_rights usual = {.quota = UINT64_MAX, .rate = UINT64_MAX};
    struct caller_rights *found = *principal->key_hash ? NULL : &usual;

    VEC_EACH (line, &callers->lines) {
        if (line->number == principal->name && text_is(line->hash ?: "", principal->key_hash))
            return line;
        if (found && line->number == ANY_USER)
            found = line;
    }
    return found;
}

int callers_admit(struct callers *callers, struct principal *principal)
{
    if (principal->trusted)
        return 0;
    callers_refresh(callers);
    struct caller_rights *rights = callers_rights(callers, principal);
    if (callers->is_broken)
        return fail(EPERM, "the agent cannot read its callers' rights; its log says why");
    if (!rights)
        return fail(EKEYREJECTED, "the key has been revoked");
    if (callers->settings->keys && !rights->hash && principal->name >= KEY_CALLER_FIRST)
        return fail(EPERM, "user ids from %u up stand for keys", KEY_CALLER_FIRST);
    principal->quota = rights->quota == UINT64_MAX ? callers->settings->quota : rights->quota;
    uint64_t rate = rights->rate != UINT64_MAX ? rights->rate : rights->hash ? KEY_RATE : 0;
    if (rate && !allowance_take_at(&rights->calls[principal->scope >= SCOPE_PORTS], rate))
        return fail(EDQUOT, "you may make %zu calls a second", (size_t)rate);
    return 0;
}

static bool is_listed(const char *list, const char *name)
{
    return list && (text_is(list, "*") || text_has_word(list, ',', name));
}

/* An installed policy may hold grants and secrets, so a key has none but those that are named. */
bool caller_may_use_policy(const struct callers *callers, const struct principal *principal,
                           const char *name)
{
    const struct caller_rights *rights = callers_rights(callers, principal);

    if (principal->trusted || !rights)
        return principal->trusted;
    if (rights->policies)
        return is_listed(rights->policies, name);
    return !rights->hash || is_listed(callers->settings->levels, name) ||
           is_listed(DEFAULT_TEMPLATES, name);
}

bool caller_may_use_image(const struct callers *callers, const struct principal *principal,
                          const char *name)
{
    const struct caller_rights *rights = callers_rights(callers, principal);

    return name && rights && is_listed(rights->images, name);
}

bool caller_may_lend(const struct callers *callers, const struct principal *principal)
{
    const struct caller_rights *rights = callers_rights(callers, principal);

    return principal->trusted || (rights && rights->lends_secrets);
}

const char *caller_default_policy(struct arena *arena, const struct callers *callers,
                                  const struct principal *principal)
{
    const struct caller_rights *rights = callers_rights(callers, principal);

    if (!rights || caller_may_use_policy(callers, principal, DEFAULT_POLICY))
        return DEFAULT_POLICY;
    const char *list = rights->policies ?: callers->settings->levels;
    return list && *list ? arena_strndup(arena, list, strcspn(list, ",")) : DEFAULT_POLICY;
}
