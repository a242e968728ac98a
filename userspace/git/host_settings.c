#include "git/host_settings.h"

#include <ctype.h>
#include <strings.h>

#include "base/fd.h"
#include "base/locate.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"

#define PARTS_DEPTH_MAX 64
#define LINKS_DEPTH_MAX 40

/*
 * What is left of a pattern once a name has matched its first, or null. Case counts for nothing,
 * since some filesystems ignore it.
 */
static const char *after_name(const char *pattern, const char *name, size_t length)
{
    size_t whole = strcspn(pattern, "/"), head = strcspn(pattern, "*/");
    size_t tail = head < whole ? whole - head - 1 : 0;

    if ((head < whole ? length < head + tail : length != whole) ||
        strncasecmp(pattern, name, head) != 0 ||
        strncasecmp(pattern + whole - tail, name + length - tail, tail) != 0)
        return NULL;
    return pattern + whole + !!pattern[whole];
}

static uint64_t bit_of(char last)
{
    return 1ULL << tolower((unsigned char)last) % 64;
}

void host_settings_index(struct host_settings *list)
{
    VEC_EACH (pattern, &list->patterns) {
        size_t length = strcspn(*pattern, "/");

        for (int first = 0; length && first <= UCHAR_MAX; first++)
            if (**pattern == '*' || tolower(first) == tolower((unsigned char)**pattern))
                list->ends[first] |= bit_of((*pattern)[length - 1]);
    }
}

static bool may_start(const struct host_settings *list, const char *name, size_t length)
{
    return length && list->ends[(unsigned char)*name] & bit_of(name[length - 1]);
}

bool host_settings_start_at(const struct host_settings *list, const char *name)
{
    size_t length = strlen(name);

    if (may_start(list, name, length))
        VEC_EACH (pattern, &list->patterns)
            if ((**pattern == '*' || tolower((unsigned char)*name) == **pattern) &&
                after_name(*pattern, name, length))
                return true;
    return false;
}

/* The length of the innermost root that holds `path`, or 0. */
static size_t root_length(const strings *roots, const char *path)
{
    size_t length = 0;

    VEC_EACH (root, roots)
        if (strlen(*root) > length && path_within(path, *root))
            length = strlen(*root);
    return length;
}

/* Whether such a folder's name ends from `first` to `last` bytes into `path`. */
static bool is_passed_over(const struct host_settings *list, const char *path, size_t first,
                           size_t last)
{
    VEC_EACH (names, &list->passed_over) {
        for (const char *at = path; **names && (at = strstr(at + 1, *names));) {
            size_t end = at - path + strlen(*names);

            if (at[-1] == '/' && strchr("/", path[end]) && end >= first && end <= last)
                return true;
        }
    }
    return false;
}

bool host_settings_reach(const struct host_settings *list, const strings *roots, const char *path)
{
    size_t root = root_length(roots, path);

    return root && !is_passed_over(list, path, root, SIZE_MAX);
}

/* Where in `names` the pattern ends, or null. */
static const char *end_of_match(const char *pattern, const char *names, bool is_link)
{
    for (size_t length; pattern && *pattern && (length = path_next(&names)); names += length)
        pattern = after_name(pattern, names, length);
    return pattern && (!*pattern || is_link) ? names : NULL;
}

/* The first setting in `path` whose first name ends at least `from` bytes into it. */
static size_t match_from(const struct host_settings *list, const char *path, size_t from,
                         bool is_link)
{
    const char *name = path, *end;

    for (size_t length; (length = path_next(&name)); name += length) {
        if (name + length < path + from || !may_start(list, name, length))
            continue;
        VEC_EACH (pattern, &list->patterns)
            if ((end = end_of_match(*pattern, name, is_link)))
                return is_passed_over(list, path, from ?: SIZE_MAX, name - path) ? 0 : end - path;
    }
    return 0;
}

bool host_settings_have_grant(const struct host_settings *list, const char *grant)
{
    size_t length = match_from(list, grant, 0, false);

    return length && (!grant[length] || S_ISREG(type_at("", grant)));
}

size_t host_settings_match(const struct host_settings *list, const strings *roots, const char *path,
                           bool is_link)
{
    VEC_EACH (root, roots)
        if (path_within(path, *root) && host_settings_have_grant(list, *root))
            return strlen(*root);
    size_t root = root_length(roots, path);
    return root ? match_from(list, path, root, is_link) : 0;
}

bool host_setting_is_granted(const strings *grants, const char *setting)
{
    VEC_EACH (grant, grants)
        if (path_within(*grant, setting))
            return true;
    return false;
}

bool host_setting_look(const char *path, struct stat *status)
{
    SCOPED_FD fd = open_exact(AT_FDCWD, path, O_PATH | O_NOFOLLOW);

    *status = (struct stat){0};
    return fd >= 0 && looked_at(path, fstat(fd, status)) == 0;
}

static DIR *open_folder(const char *path)
{
    SCOPED_FD fd = open_exact(AT_FDCWD, path, O_PATH | O_DIRECTORY);

    return fd < 0 ? NULL : dir_open(fd, ".");
}

static int walk_parts(const char *path, const struct stat *status, unsigned depth,
                      setting_part_visitor *visit, void *context)
{
    SCOPED_DIR *dir =
        S_ISDIR(status->st_mode) && depth < PARTS_DEPTH_MAX ? open_folder(path) : NULL;
    SCOPED_ARENA scratch = {0};
    struct stat part;

    if (!dir)
        return visit(context, path, status);
    for (const struct dirent *entry; (entry = dir_next(dir));) {
        const char *below = path_join(&scratch, path, entry->d_name);

        NEED(below);
        if (looked_at(below, fstatat(dirfd(dir), entry->d_name, &part, AT_SYMLINK_NOFOLLOW)) == 0)
            TRY(walk_parts(below, &part, depth + 1, visit, context));
    }
    return 0;
}

int host_setting_walk(const char *path, setting_part_visitor *visit, void *context)
{
    struct stat status;

    return host_setting_look(path, &status) ? walk_parts(path, &status, 0, visit, context) : 0;
}

/* Returns 1 if what lies beyond it is to be looked at. */
static int offer(struct setting_finder *finder, const char *path, const struct stat *status)
{
    size_t count = finder->seen.count;

    NEED(path = arena_strdup(finder->arena, path));
    TRY(name_index_add(finder->arena, &finder->seen, blob_of(path)));
    if (finder->seen.count == count)
        return S_ISLNK(status->st_mode);
    return path_within_any(path, finder->roots) ? finder->visit(finder->context, path, status) : 1;
}

/* Visits the further symlinks on the way from one. `out` is null if that leads to nothing of use.
 */
static int follow(struct setting_finder *finder, const char *link, const char **out)
{
    struct location found;
    struct stat status;
    int result = locate(finder->arena, link, NULL, &found);

    *out = NULL;
    if (result < 0)
        return is_shortage(-result) ? result : 0;
    VEC_EACH (each, &found.links) {
        if (each == found.links.at || !host_settings_reach(finder->list, finder->roots, each->path))
            continue;
        host_setting_look(each->path, &status);
        if ((result = offer(finder, each->path, &status)) <= 0)
            return result;
    }
    /* One that leads to a folder above itself would make a setting of the whole project. */
    if (!path_within(link, found.path))
        *out = found.path;
    return 0;
}

struct link_search {
    struct setting_finder *finder;
    const char *setting;
    strings links;
};

static int note_link(void *context, const char *path, const struct stat *status)
{
    struct link_search *search = context;
    struct setting_finder *finder = search->finder;

    if (!S_ISLNK(status->st_mode) ||
        is_passed_over(finder->list, path, strlen(search->setting), strlen(path) - 1))
        return 0;
    NEED(path = arena_strdup(finder->arena, path));
    return VEC_PUSH(finder->arena, &search->links, path);
}

static int take_setting(struct setting_finder *finder, const char *path, unsigned depth)
{
    struct link_search search = {finder, path, {0}};
    struct stat status;
    const char *target;

    if ((!host_setting_look(path, &status) && !depth) || depth == LINKS_DEPTH_MAX)
        return 0;
    int further = offer(finder, path, &status);
    if (further <= 0)
        return further;
    TRY(host_setting_walk(path, note_link, &search));
    VEC_EACH (link, &search.links) {
        TRY(follow(finder, *link, &target));
        if (target && !path_within(target, path) &&
            host_settings_reach(finder->list, finder->roots, target))
            TRY(take_setting(finder, target, depth + 1));
    }
    return 0;
}

int host_setting_visit(struct setting_finder *finder, const char *path)
{
    return take_setting(finder, path, 0);
}

static int take_entry(struct setting_finder *finder, const char *path, const strings *patterns)
{
    const char *name = path_name(path), *rest;
    strings rests = {0};
    struct stat status;

    VEC_EACH (pattern, patterns) {
        if (!(rest = after_name(*pattern, name, strlen(name))))
            continue;
        if (!*rest)
            return take_setting(finder, path, 0);
        TRY(VEC_PUSH(finder->arena, &rests, rest));
    }
    if (!rests.count || !host_setting_look(path, &status))
        return 0;
    if (S_ISLNK(status.st_mode)) {
        int further = offer(finder, path, &status);

        if (further <= 0)
            return further;
        TRY(follow(finder, path, &path));
    }
    SCOPED_DIR *dir = path && !S_ISREG(status.st_mode) ? open_folder(path) : NULL;
    strings entries = {0};
    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        NEED(rest = path_join(finder->arena, path, entry->d_name));
        TRY(VEC_PUSH(finder->arena, &entries, rest));
    }
    strings_sort(&entries);
    VEC_EACH (entry, &entries)
        TRY(take_entry(finder, *entry, &rests));
    return 0;
}

int host_settings_visit_at(struct setting_finder *finder, const char *path)
{
    return take_entry(finder, path, &finder->list->patterns);
}

static int search_folder(struct setting_finder *finder, int parent, const char *name,
                         const char *path)
{
    bool enters =
        strlen(path) < PATH_MAX / 2 && host_settings_reach(finder->list, finder->roots, path);
    SCOPED_DIR *dir = enters ? dir_open(parent, name) : NULL;
    SCOPED_ARENA scratch = {0};

    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        bool starts = host_settings_start_at(finder->list, entry->d_name);
        bool is_folder = S_ISDIR(dir_entry_type(dir, entry));
        const char *below = starts || is_folder ? path_join(&scratch, path, entry->d_name) : "";

        NEED(below);
        if (starts)
            TRY(host_settings_visit_at(finder, below));
        if (is_folder && !strings_have(finder->roots, below))
            TRY(search_folder(finder, dirfd(dir), entry->d_name, below));
    }
    return 0;
}

int host_settings_visit_all(struct setting_finder *finder)
{
    VEC_EACH (root, finder->roots) {
        TRY(host_settings_visit_at(finder, *root));
        TRY(search_folder(finder, AT_FDCWD, *root, *root));
    }
    return 0;
}
