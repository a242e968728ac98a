#include "cli/review_diff.h"

#include <inttypes.h>

#include "base/event.h"
#include "base/path.h"
#include "base/screen.h"
#include "base/text.h"
#include "review/patch.h"

static const char *type_name(uint64_t mode)
{
    if (S_ISREG(mode))
        return "file";
    if (S_ISDIR(mode))
        return "folder";
    return S_ISLNK(mode) ? "symlink" : "special";
}

static const struct change *origin_of(const struct change *change)
{
    return change->renamed ?: change;
}

static const char *status_of(const struct change *change)
{
    if (change->renamed)
        return "renamed";
    if (!change->before.mode)
        return "added";
    return change->after.mode ? "modified" : "deleted";
}

static const char *conflict_of(const struct change *change)
{
    return change->conflict ?: origin_of(change)->conflict;
}

/* Escapes a line of a file, but for its tabs. With `stream` null it only looks. */
static int put_escaped(FILE *stream, const char *line, size_t length, bool *harmless)
{
    for (const char *end = line + length;; line++) {
        const char *stop = memchr(line, '\t', end - line) ?: end;
        SCOPED_FREE char *part = strndup(line, stop - line);
        SCOPED_FREE char *escaped = part ? text_escape(part) : NULL;
        size_t expected = stop - line;

        NEED(escaped);
        for (; line < stop; line++)
            expected += *line == '\\';
        *harmless &= strlen(escaped) == expected;
        if (stream)
            fprintf(stream, "%s%s", escaped, stop < end ? "\t" : "");
        if (stop == end)
            return 0;
    }
}

static enum colour colour_of_line(char first)
{
    if (first == '+')
        return COLOUR_GOOD;
    if (first == '-')
        return COLOUR_BAD;
    return first == '@' ? COLOUR_PLACE : COLOUR_NONE;
}

static int check_harmless(const char *hunks, bool *harmless)
{
    for (size_t length; *hunks; hunks += length + !!hunks[length])
        TRY(put_escaped(NULL, hunks, length = strcspn(hunks, "\n"), harmless));
    return 0;
}

/* Text that needs no escape keeps its backslashes, so that code reads as it is. */
static int print_hunks(const char *hunks, bool harmless)
{
    for (size_t length; *hunks; hunks += length + !!hunks[length]) {
        enum colour colour = colour_of_line(*hunks);

        length = strcspn(hunks, "\n");
        colour_begin(stdout, colour);
        if (harmless || *hunks == '\\')
            fwrite(hunks, 1, length, stdout);
        else
            TRY(put_escaped(stdout, hunks, length, &(bool){0}));
        colour_end(stdout, colour);
        putchar('\n');
    }
    return 0;
}

#define PRINT_IN(shade, ...)                                                                       \
    do {                                                                                           \
        colour_begin(stdout, shade);                                                               \
        print_line(stdout, __VA_ARGS__);                                                           \
        colour_end(stdout, shade);                                                                 \
    } while (0)

#define HEADER(...) PRINT_IN(COLOUR_BOLD, __VA_ARGS__)
#define REMARK(...) PRINT_IN(COLOUR_DOUBT, __VA_ARGS__)

static const char *shorten(const char *folder, const char *path)
{
    const char *rest = text_after(path, folder);

    return rest && *rest == '/' ? rest + 1 : path;
}

/* A path outside the current folder stays absolute, so that it stands out. */
static const char *side(const char *prefix, const char *path)
{
    return *path == '/' ? "" : prefix;
}

static void print_header(const char *folder, const struct change *change)
{
    const char *from = shorten(folder, origin_of(change)->path);
    const char *to = shorten(folder, change->path);
    uint64_t before = origin_of(change)->before.mode, after = change->after.mode;

    /* Git writes a symlink's mode without permissions. */
    before = S_ISLNK(before) ? S_IFLNK : before;
    after = S_ISLNK(after) ? S_IFLNK : after;
    /* Between the lines of a header, it would keep git from reading the patch. */
    if (change_alters_setting(change) || change_alters_setting(origin_of(change)))
        REMARK("setting: a program on the host may run what %s says",
               change->is_setting ? to : from);
    HEADER("diff --git %s%s %s%s", side("a/", from), from, side("b/", to), to);
    if (!before || !after) {
        HEADER("%s %s mode %06" PRIo64, before ? "deleted" : "new",
               S_ISDIR(before | after) ? "folder" : "file", before | after);
    } else if (before != after) {
        HEADER("old mode %06" PRIo64, before);
        HEADER("new mode %06" PRIo64, after);
    }
    if (change->renamed) {
        HEADER("rename from %s", from);
        HEADER("rename to %s", to);
    }
    if (change->withheld)
        REMARK("withheld: %s", change->withheld);
    else if (conflict_of(change))
        REMARK("conflict: %s", conflict_of(change));
    else if (change->done && origin_of(change)->done)
        REMARK("the host has this change already");
}

static int print_change(const char *folder, const struct review *review,
                        const struct change *change)
{
    const char *path = shorten(folder, change->path);
    SCOPED_ARENA scratch = {0};
    bool harmless = true;
    struct patch patch;

    TRY(patch_make(&scratch, review, change, &patch));
    TRY(check_harmless(patch.hunks, &harmless));
    print_header(folder, change);
    if (patch.omitted)
        REMARK("%s: %" PRIu64 " bytes before, %" PRIu64 " after", patch.omitted,
               change->before.size, change->after.size);
    if (!*patch.hunks)
        return 0;
    if (!harmless)
        REMARK("escaped: it has control characters or bytes that are not UTF-8");
    HEADER("--- %s%s", change->before.mode ? side("a/", path) : "",
           change->before.mode ? path : "/dev/null");
    HEADER("+++ %s%s", change->after.mode ? side("b/", path) : "",
           change->after.mode ? path : "/dev/null");
    return print_hunks(patch.hunks, harmless);
}

/* A new loose object of git's, or the folder of one. They are compressed, and named by content. */
static bool is_git_object(const struct change *change)
{
    const char *name = strstr(change->path, "/.git/objects/"), *hex = HEX_DIGITS;

    if (!name || change->before.mode || change->renamed || change->withheld || change->conflict)
        return false;
    name += strlen("/.git/objects/");
    if (strspn(name, hex) != 2)
        return false;
    if (!name[2])
        return S_ISDIR(change->after.mode);
    return S_ISREG(change->after.mode) && name[2] == '/' && strspn(name + 3, hex) >= 38 &&
           !name[3 + strspn(name + 3, hex)];
}

/* What a folder holds says that it comes or goes. */
static bool goes_without_saying(const struct review *review, const struct change *change)
{
    const struct change *next = change + 1;
    uint64_t before = change->before.mode, after = change->after.mode;

    return !(before && after) && S_ISDIR(before | after) && !(after & (S_IWOTH | S_ISVTX)) &&
           !change->conflict && next < review->changes.at + review->changes.count &&
           path_within(next->path, change->path);
}

int review_print_diff(const struct review *review, const char *folder)
{
    size_t objects = 0;

    VEC_EACH (change, &review->changes) {
        if (change->deferred)
            continue;
        if (is_git_object(change))
            objects += S_ISREG(change->after.mode);
        else if (change_is_shown(change) && !goes_without_saying(review, change))
            TRY(print_change(folder, review, change));
    }
    if (objects)
        REMARK("new git objects, not shown: %zu", objects);
    return 0;
}

static json_t *describe_version(const struct review *review, const struct version *version,
                                bool stored)
{
    bool file = S_ISREG(version->mode);

    if (!version->mode)
        return json_null();
    return json_pack("{ss so so* so* so*}", "type", type_name(version->mode), "mode",
                     json_sprintf("%04o", (unsigned)(version->mode & ALLPERMS)), "size",
                     file ? json_integer((json_int_t)version->size) : NULL, "target",
                     json_text(S_ISLNK(version->mode) ? version->content : NULL), "stored",
                     json_text(file && stored
                                   ? arena_printf(review->arena, "%s/" REVIEW_FILES "/%s",
                                                  review->path, version->content)
                                   : NULL));
}

static int add_patch(const struct review *review, const struct change *change, json_t *object)
{
    SCOPED_ARENA scratch = {0};
    json_t *lines = json_array();
    struct patch patch;

    NEED(json_object_set_new(object, "patch", lines) == 0);
    TRY(patch_make(&scratch, review, change, &patch));
    NEED(json_object_set_new(object, "binary", json_boolean(patch.binary)) == 0);
    if (patch.omitted)
        NEED(json_object_set_new(object, "omitted", json_string(patch.omitted)) == 0);
    char *rest = arena_strdup(&scratch, patch.hunks);
    NEED(rest);
    while (rest && *rest)
        NEED(json_array_append_new(lines, json_text(strsep(&rest, "\n"))) == 0);
    return 0;
}

int review_describe_changes(const struct review *review, bool patches, json_t *list)
{
    VEC_EACH (change, &review->changes) {
        if (!change_is_shown(change) || change->deferred)
            continue;
        json_t *object = json_pack(
            "{so ss so* so so so* so* sb}", "path", json_text(change->path), "status",
            status_of(change), "from", json_text(change->renamed ? change->renamed->path : NULL),
            "before", describe_version(review, &origin_of(change)->before, false), "after",
            describe_version(review, &change->after, patches), "withheld",
            json_text(change->withheld), "conflict", json_text(conflict_of(change)), "setting",
            change->is_setting || origin_of(change)->is_setting);
        NEED(json_array_append_new(list, object) == 0);
        if (patches)
            TRY(add_patch(review, change, object));
    }
    return 0;
}
