/* E2B's Filesystem service. */
#include <string.h>

#include "base/clock.h"
#include "base/event.h"
#include "base/path.h"
#include "daemon/http/calls.h"
#include "daemon/http/shapes.h"
#include "daemon/http/stream.h"

#define ENTRIES_MAX 50000

static int path_in_body(struct visit *visit, const char *key, const char **out)
{
    json_t *text;

    TRY(read_member(visit->body, key, JSON_STRING, &text));
    return read_path(visit, json_string_value(text) ?: "", out);
}

static json_t *entry_of(struct arena *arena, const Bailey__V1__FileInfo *info)
{
    static const char *const kinds[][3] = {{"file", "FILE_TYPE_FILE", "-"},
                                           {"folder", "FILE_TYPE_DIRECTORY", "d"},
                                           {"symlink", "FILE_TYPE_SYMLINK", "L"},
                                           {"other", "FILE_TYPE_UNSPECIFIED", "?"}};
    const char *path =
        text_is(info->path, ".") ? WORKSPACE : path_join(arena, WORKSPACE, info->path);
    const char *owner = info->own ? "user" : "";
    char permissions[] = "rwxrwxrwx";
    size_t kind = 0;

    while (kind < COUNT(kinds) - 1 && !text_is(kinds[kind][0], info->kind))
        kind++;
    for (size_t bit = 0; bit < strlen(permissions); bit++)
        permissions[bit] = (char)(info->mode & 0400 >> bit ? permissions[bit] : '-');
    struct timespec modified = {(time_t)(info->modified_ns / 1000000000),
                                (long)(info->modified_ns % 1000000000)};
    return !path ? NULL
                 : json_pack("{ss ss ss so si ss+ ss ss so ss*}", "name", path_name(path), "path",
                             path, "type", kinds[kind][1], "size",
                             json_sprintf("%zu", (size_t)info->size), "mode", info->mode,
                             "permissions", kinds[kind][2], permissions, "owner", owner, "group",
                             owner, "modifiedTime", json_time(modified), "symlinkTarget",
                             *info->symlink
                                 ? path_join(arena, path_parent(arena, path) ?: "", info->symlink)
                                 : NULL);
}

static int stat_path(struct visit *visit, const char *path, bool follows, json_t **out)
{
    Bailey__V1__FileInfo *info;

    TRY(agent_begin(visit, "Stat", json_pack("{ss sb}", "path", path, "follow", follows), true));
    int result = agent_receive(visit, UINT64_MAX, &info);
    if (result <= 0)
        return result ?: fail(EPROTO, "the agent gave no answer");
    NEED(*out = entry_of(visit->arena, info));
    return 0;
}

static int respond_entry(struct visit *visit, const char *path)
{
    json_t *entry;

    return stat_path(visit, path, false, &entry)
               ?: respond_json(visit, 200, "", json_pack("{so}", "entry", entry));
}

static int need_folder(struct visit *visit, const char *path)
{
    json_auto_t *entry = NULL;

    TRY(stat_path(visit, path, true, &entry));
    return text_is(json_member(entry, "type"), "FILE_TYPE_DIRECTORY")
               ? 0
               : fail(EINVAL, "%s is not a folder", path);
}

static int make_folder(struct visit *visit, const char *path)
{
    return agent_ask(
        visit, "CopyIn",
        json_pack("{s{ss sb} sb}", "chunk", "path", path, "folder", true, "in_place", true), NULL);
}

int serve_stat(struct visit *visit)
{
    const char *path;

    return path_in_body(visit, "path", &path) ?: respond_entry(visit, path);
}

int serve_make_folder(struct visit *visit)
{
    const char *path;

    TRY(path_in_body(visit, "path", &path));
    int found = need_folder(visit, path);
    if (found != -ENOENT)
        return found ?: fail(EEXIST, "%s is there already", path);
    return make_folder(visit, path) ?: respond_entry(visit, path);
}

int serve_move(struct visit *visit)
{
    const char *from, *to, *folder;
    json_auto_t *source = NULL;

    TRY(path_in_body(visit, "source", &from));
    TRY(path_in_body(visit, "destination", &to));
    NEED(folder = path_parent(visit->arena, to));
    TRY(stat_path(visit, from, false, &source));
    int found = need_folder(visit, folder);
    TRY(found == -ENOENT ? make_folder(visit, folder) : found);
    TRY(agent_ask(visit, "Rename", json_pack("{ss ss}", "path", from, "to", to), NULL));
    return respond_entry(visit, to);
}

/* To remove what is not there is no failure. */
int serve_remove(struct visit *visit)
{
    const char *path;

    TRY(path_in_body(visit, "path", &path));
    if (!*(json_member(visit->body, "path") ?: ""))
        return fail(EINVAL, "the request names no path");
    int result =
        agent_ask(visit, "RemoveFile", json_pack("{ss sb}", "path", path, "recursive", true), NULL);
    if (result == -ENOENT)
        result = agent_describe(visit);
    return result ?: respond_json(visit, 200, "", json_object());
}

static int compare_entries(const void *left, const void *right)
{
    return path_compare(json_member(*(json_t *const *)left, "path"),
                        json_member(*(json_t *const *)right, "path"));
}

static int respond_sorted(struct visit *visit, const json_t *entries)
{
    size_t count = json_array_size(entries);
    json_t **sorted = arena_alloc(visit->arena, count + 1, sizeof(void *));
    json_auto_t *list = json_array();

    NEED(sorted);
    for (size_t i = 0; i < count; i++)
        sorted[i] = json_array_get(entries, i);
    qsort(sorted, count, sizeof(void *), compare_entries);
    for (size_t i = 0; i < count; i++)
        NEED(json_array_append(list, sorted[i]) == 0);
    return respond_json(visit, 200, "", json_pack("{sO}", "entries", list));
}

int serve_list_folder(struct visit *visit)
{
    json_auto_t *entries = json_array();
    Bailey__V1__FileInfo *info;
    const char *path;
    int more;

    TRY(path_in_body(visit, "path", &path) ?: need_folder(visit, path));
    TRY(agent_begin(
        visit, "ListFiles",
        json_pack("{ss sI}", "path", path, "depth", (json_int_t)json_count(visit->body, "depth")),
        true));
    while ((more = agent_receive(visit, UINT64_MAX, &info)) > 0) {
        if (json_array_size(entries) == ENTRIES_MAX)
            return fail(EMSGSIZE, "a list may have %d entries; ask for less depth", ENTRIES_MAX);
        NEED(json_array_append_new(entries, entry_of(visit->arena, info)) == 0);
    }
    return more ?: respond_sorted(visit, entries);
}

static int send_change(struct visit *visit, const char *folder,
                       const Bailey__V1__FileChange *change)
{
    SCOPED_ARENA arena = {0};
    const char *path = path_join(&arena, WORKSPACE, change->path);
    const char *type = text_is(change->change, "created")    ? "EVENT_TYPE_CREATE"
                       : text_is(change->change, "modified") ? "EVENT_TYPE_WRITE"
                                                             : "EVENT_TYPE_REMOVE";

    NEED(path);
    if (text_is(change->change, "watching"))
        return respond_event(visit, json_pack("{s{}}", "start"));
    const char *name = text_after(path, folder) ?: "";
    name += *name == '/';
    return respond_event(
        visit, json_pack("{s{ss ss}}", "filesystem", "name", *name ? name : ".", "type", type));
}

int serve_watch(struct visit *visit)
{
    uint64_t timeout = stream_timeout(visit),
             deadline = timeout ? clock_milliseconds() + timeout : 0;
    Bailey__V1__FileChange *change;
    const char *path;
    int more;

    TRY(refuse_others(visit->body, "path recursive"));
    TRY(path_in_body(visit, "path", &path) ?: need_folder(visit, path));
    TRY(agent_begin(
        visit, "WatchFiles",
        json_pack("{ss sb}", "path", path, "recursive", json_flag(visit->body, "recursive")),
        true));
    while ((more = stream_receive(visit, "{\"keepalive\":{}}", deadline, &change)) > 0)
        TRY(send_change(visit, path, change));
    return more ?: respond_last_event(visit, 0);
}
