#include "git/repository.h"

#include <limits.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/replace.h"
#include "base/shortage.h"
#include "base/text.h"

#define NESTING_MAX 32
#define ALTERNATES_MAX 64

int git_file_read(struct arena *arena, int dir, const char *path, struct blob *out,
                  struct stat *status)
{
    SCOPED_FD fd = open_exact(dir, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    struct stat own;
    size_t size = 0;

    TRY(fd);
    status = status ?: &own;
    if (fstat(fd, status) < 0)
        return fail_errno("cannot look at %s", path);
    if (!S_ISREG(status->st_mode) || status->st_size > GIT_FILE_BYTES_MAX)
        return fail(EINVAL, "it is not a regular file of at most %d MiB", GIT_FILE_BYTES_MAX >> 20);
    char *data = arena_alloc(arena, status->st_size + 1, 1);
    NEED(data);
    for (ssize_t got = 1; got > 0 && size < (size_t)status->st_size; size += got)
        if ((got = read(fd, data + size, status->st_size - size)) < 0)
            return fail_errno("cannot read %s", path);
    *out = (struct blob){data, size};
    return 0;
}

/* It follows symlinks, as git does. */
static struct blob load(struct arena *arena, const char *folder, const char *name, size_t limit)
{
    const char *path = path_join(arena, folder, name);
    struct blob text = {"", 0};

    if (path && S_ISREG(type_at(folder, name)))
        file_load(arena, AT_FDCWD, path, limit, &text);
    return text;
}

git_settings git_settings_at(struct arena *arena, const char *gitdir, const char *name)
{
    git_settings settings = {0};

    git_config_parse(arena, load(arena, gitdir, name, GIT_CONFIG_BYTES_MAX), &settings);
    return settings;
}

size_t git_hash_size(const git_settings *settings)
{
    const struct git_setting *format = git_setting_find(settings, "extensions.objectformat");

    return format && text_is(format->value ?: "", "sha256") ? 32 : 20;
}

static bool has(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct stat status;

    return snprintf(path, sizeof(path), "%s/%s", folder, name) < PATH_MAX &&
           looked_at(path, lstat(path, &status)) == 0;
}

bool git_has_shape(const char *folder)
{
    return has(folder, "HEAD") &&
           (has(folder, "commondir") || (has(folder, "objects") && has(folder, "refs")));
}

int git_follow(struct arena *arena, const char *folder, struct blob line, const char *prefix,
               struct location *out)
{
    *out = (struct location){0};
    while (line.size && strchr("\r\n", line.data[line.size - 1]))
        line.size--;
    if (line.size <= strlen(prefix) || line.size >= PATH_MAX || memchr(line.data, 0, line.size))
        return 0;
    const char *text = arena_strndup(arena, line.data, line.size), *path;
    NEED(text);
    if (!text_after(text, prefix))
        return 0;
    NEED(path = path_join(arena, folder, text_after(text, prefix)));
    int result = locate(arena, path, NULL, out);
    return result < 0 && is_shortage(-result) ? result : 0;
}

int git_follow_file(struct arena *arena, const char *folder, const char *name, const char *prefix,
                    struct location *out)
{
    return git_follow(arena, folder, load(arena, folder, name, PATH_MAX), prefix, out);
}

int git_find_gitdir(struct arena *arena, const char *folder, struct location *out)
{
    return S_ISREG(type_at(folder, ".git"))
               ? git_follow_file(arena, folder, ".git", "gitdir: ", out)
               : git_follow(arena, folder, blob_of(".git"), "", out);
}

int git_find_work_tree(struct arena *arena, const char *folder, const char **out)
{
    while (!type_at(folder, ".git") && !text_is(folder, "/"))
        NEED(folder = path_parent(arena, folder));
    *out = type_at(folder, ".git") ? folder : NULL;
    return 0;
}

int git_describe(struct arena *arena, const char *gitdir, struct git_repository *out)
{
    struct location common, named = {0};

    TRY(git_follow_file(arena, gitdir, "commondir", "", &common));
    *out = (struct git_repository){gitdir, common.path ?: gitdir, NULL};
    if (common.path) {
        TRY(git_follow_file(arena, gitdir, "gitdir", "", &named));
        if (named.path)
            NEED(out->work_tree = path_parent(arena, named.path));
        return 0;
    }
    git_settings settings = git_settings_at(arena, gitdir, "config");
    const struct git_setting *setting = git_setting_find(&settings, "core.worktree");
    if (setting && setting->value)
        TRY(git_follow(arena, gitdir, blob_of(setting->value), "", &named));
    else if (text_is(path_name(gitdir), ".git"))
        NEED(named.path = path_parent(arena, gitdir));
    out->work_tree = named.path;
    return 0;
}

int git_list_alternates(struct arena *arena, const char *objects, strings *out)
{
    struct blob text = load(arena, objects, "info/alternates", (size_t)ALTERNATES_MAX * PATH_MAX);
    struct location found;

    for (const char *line = text.data; *line; line += strspn(line, "\n")) {
        size_t length = strcspn(line, "\n");

        TRY(git_follow(arena, objects, (struct blob){line, *line == '#' ? 0 : length}, "", &found));
        line += length;
        if (!found.path || strings_have(out, found.path) || out->count == ALTERNATES_MAX)
            continue;
        TRY(VEC_PUSH(arena, out, found.path));
        TRY(git_list_alternates(arena, found.path, out));
    }
    return 0;
}

static int list_gitdir(struct arena *arena, const char *gitdir, unsigned depth, strings *out);

/* A submodule's name may have slashes, so its gitdir can lie some way below modules/. */
static int list_below(struct arena *arena, const char *parent, const char *name, unsigned depth,
                      strings *out)
{
    const char *folder = path_join(arena, parent, name);

    NEED(folder);
    if (depth == NESTING_MAX)
        return 0;
    if (has(folder, "HEAD") && !has(parent, "HEAD"))
        return list_gitdir(arena, folder, depth + 1, out);
    SCOPED_DIR *dir = dir_open(AT_FDCWD, folder);
    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        if (S_ISDIR(dir_entry_type(dir, entry)))
            TRY(list_below(arena, folder, entry->d_name, depth + 1, out));
    return 0;
}

static int list_gitdir(struct arena *arena, const char *gitdir, unsigned depth, strings *out)
{
    TRY(VEC_PUSH(arena, out, gitdir));
    if (depth >= NESTING_MAX)
        return 0;
    TRY(list_below(arena, gitdir, "worktrees", depth, out));
    return list_below(arena, gitdir, "modules", depth, out);
}

int git_list_gitdirs(struct arena *arena, const char *gitdir, strings *out)
{
    return list_gitdir(arena, gitdir, 0, out);
}

bool git_is_view_name(const char *name)
{
    const char *id = text_after(name, GIT_VIEW_PREFIX);

    return id && strlen(id) == 12 && strspn(id, HEX_DIGITS) == 12;
}

bool git_is_live_view(int folder, const char *name)
{
    SCOPED_FD fd = git_is_view_name(name) ? open_exact(folder, name, O_RDONLY | O_DIRECTORY) : -1;

    return fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK;
}
