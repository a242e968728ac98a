#include "git/guard/files.h"

#include <limits.h>
#include <time.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "git/hash.h"

#define FILES_MAX 500000
#define TOTAL_BYTES_MAX (1LL << 30)
#define DEPTH_MAX 64
/* The coarsest step of a filesystem's times. */
#define TIME_STEP_SECONDS 2

struct file_lister {
    struct arena *arena;
    bool is_view;
    struct git_listing listing;
    time_t now;
    long long bytes;
};

static int add_file(struct file_lister *lister, const char *name, const struct stat *status)
{
    struct git_file file = {name,           {"", 0},         status->st_mode,
                            status->st_ino, status->st_size, status->st_mtim};
    uint64_t hash = status->st_ino ^ (uint64_t)status->st_size << 24 ^
                    (uint64_t)status->st_mtim.tv_sec << 32 ^ status->st_mtim.tv_nsec;

    for (; *name; name++)
        hash = (hash ^ hash >> 29 ^ (unsigned char)*name) * 0x9e3779b97f4a7c15ULL;
    lister->listing.signature += hash;
    lister->listing.recent |= file.modified.tv_sec + TIME_STEP_SECONDS >= lister->now;
    if (file.size > GIT_FILE_BYTES_MAX)
        file.mode = 0;
    if (lister->listing.files.count == FILES_MAX ||
        (lister->bytes += file.mode ? file.size : 0) > TOTAL_BYTES_MAX)
        return fail(E2BIG, "it has more than %d control files, or more than 1 GiB of them",
                    FILES_MAX);
    return VEC_PUSH(lister->arena, &lister->listing.files, file);
}

static int list_folder(struct file_lister *lister, int parent, const char *name, const char *path,
                       unsigned depth);

static int list_entry(struct file_lister *lister, int folder, const char *name, const char *path,
                      unsigned depth)
{
    struct stat status;

    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT ? 0 : fail_errno("cannot look at %s", path);
    if (depth == 0 && text_has_word(GIT_STORE_FOLDERS, ' ', name))
        return 0;
    if (!S_ISDIR(status.st_mode))
        return git_part_of(path) == PART_TRANSIENT ? 0 : add_file(lister, path, &status);
    if (depth ? depth < DEPTH_MAX
              : text_has_word(GIT_CARRIED_FOLDERS, ' ', name) ||
                    (lister->is_view && text_is(name, "hooks")))
        return list_folder(lister, folder, name, path, depth + 1);
    return lister->is_view && !folder_is_empty(folder, name) ? add_file(lister, path, &status) : 0;
}

static int list_folder(struct file_lister *lister, int parent, const char *name, const char *path,
                       unsigned depth)
{
    SCOPED_DIR *dir = dir_open(parent, name);

    if (!dir)
        return errno == ENOENT ? 0 : fail_errno("cannot list %s", *path ? path : "it");
    for (const struct dirent *entry; (entry = dir_next(dir));) {
        const char *below =
            arena_printf(lister->arena, "%s%s%s", path, *path ? "/" : "", entry->d_name);

        NEED(below);
        TRY(list_entry(lister, dirfd(dir), entry->d_name, below, depth));
    }
    return errno ? fail_errno("cannot list %s", path) : 0;
}

static int compare_files(const void *left, const void *right)
{
    return strcmp(((const struct git_file *)left)->name, ((const struct git_file *)right)->name);
}

void git_files_sort(git_files *files)
{
    if (files->count)
        qsort(files->at, files->count, sizeof(*files->at), compare_files);
}

int git_files_list(struct arena *arena, int gitdir, bool is_view, struct git_listing *out)
{
    struct file_lister lister = {.arena = arena, .is_view = is_view, .now = time(NULL)};

    TRY(list_folder(&lister, gitdir, ".", "", 0));
    git_files_sort(&lister.listing.files);
    *out = lister.listing;
    return 0;
}

static int load_file(struct arena *arena, int gitdir, struct git_file *file)
{
    char target[PATH_MAX];

    if (S_ISREG(file->mode))
        return git_file_read(arena, gitdir, file->name, &file->content, NULL);
    if (!S_ISLNK(file->mode))
        return 0;
    SCOPED_FD link = open_exact(gitdir, file->name, O_PATH | O_NOFOLLOW);
    ssize_t length = link < 0 ? -1 : readlinkat(link, "", target, sizeof(target));
    if (length < 0)
        return fail_errno("cannot read %s", file->name);
    NEED(file->content.data = arena_strndup(arena, target, file->content.size = length));
    return 0;
}

/* A ref that git is packing could be missed in both places, and so seem to be deleted. */
int git_files_load(struct arena *arena, int gitdir, bool is_view, struct git_listing *listing)
{
    struct git_listing after;

    VEC_EACH (file, &listing->files) {
        int result = load_file(arena, gitdir, file);

        if (result < 0 && is_shortage(-result))
            return result;
        file->mode = result < 0 ? 0 : file->mode;
    }
    TRY(git_files_list(arena, gitdir, is_view, &after));
    return after.signature == listing->signature ? 0 : fail(EAGAIN, "git keeps changing it");
}

struct git_file git_files_find(const git_files *files, const char *name)
{
    struct git_file none = {.name = name};
    const struct git_file *found =
        files->count ? bsearch(&none, files->at, files->count, sizeof(none), compare_files) : NULL;

    return found ? *found : none;
}

static int add_packed_refs(struct arena *arena, const git_files *loose, git_files *out)
{
    struct git_file packed = git_files_find(loose, PACKED_REFS);

    for (const char *line = packed.content.data ?: "", *end; *line; line = end + !!*end) {
        size_t length = strspn(line, GIT_HEX);

        end = strchrnul(line, '\n');
        if (strchr("#^", *line))
            continue;
        if (!text_after(line + length, " refs/") || out->count == (size_t)4 * FILES_MAX)
            return fail(EINVAL, "its " PACKED_REFS " is malformed, or has too many refs");
        const char *name = arena_strndup(arena, line + length + 1, end - line - length - 1);
        const char *value = arena_printf(arena, "%.*s\n", (int)length, line);
        NEED(name && value);
        if (!git_files_find(loose, name).content.data)
            TRY(VEC_PUSH(
                arena, out,
                (struct git_file){name, blob_of(value), S_IFREG, .modified = packed.modified}));
    }
    return 0;
}

static int add_reftable(struct arena *arena, const git_files *files, git_files *out)
{
    struct git_file whole = git_files_find(files, REFTABLE_LIST);
    git_files tables = {0};

    if (!whole.content.data)
        return 0;
    for (const char *line = whole.content.data, *end; *line; line = end + !!*end) {
        end = strchrnul(line, '\n');
        const char *name = arena_printf(arena, REFTABLE "/%.*s", (int)(end - line), line);
        NEED(name);
        struct git_file table = git_files_find(files, name);
        if (!S_ISREG(table.mode) || git_part_of(name) != PART_REFTABLE ||
            memchr(line, '/', end - line) || !text_after(table.content.data, "REFT") ||
            tables.count == DEPTH_MAX)
            return fail(EINVAL, "its reftable is malformed");
        TRY(VEC_PUSH(arena, &tables, table));
    }
    TRY(VEC_PUSH(arena, &tables, whole));
    whole.name = REFTABLE;
    TRY(git_files_encode(arena, &tables, &whole.content));
    return VEC_PUSH(arena, out, whole);
}

int git_files_unify(struct arena *arena, git_files *files)
{
    git_files all = {0};

    VEC_EACH (file, files)
        if (!text_is(file->name, PACKED_REFS) && !text_after(file->name, REFTABLE "/"))
            TRY(VEC_PUSH(arena, &all, *file));
    TRY(add_packed_refs(arena, files, &all));
    TRY(add_reftable(arena, files, &all));
    git_files_sort(&all);
    *files = all;
    return 0;
}

/* Each file is its name, its type and size in decimal, and its content, all ended by NULs. */
int git_files_encode(struct arena *arena, const git_files *files, struct blob *out)
{
    size_t room = 1;

    VEC_EACH (file, files)
        room += strlen(file->name) + file->content.size + 32;
    char *bytes = arena_alloc(arena, room, 1), *at = bytes;
    NEED(bytes);
    VEC_EACH (file, files) {
        at += sprintf(at, "%s%c%u %zu", file->name, 0, file->mode & S_IFMT, file->content.size) + 1;
        at = (char *)mempcpy(at, file->content.data, file->content.size) + 1;
    }
    *out = (struct blob){bytes, at - bytes};
    return 0;
}

int git_files_decode(struct arena *arena, struct blob bytes, git_files *out)
{
    while (bytes.size) {
        const char *name = blob_next_string(&bytes), *numbers = blob_next_string(&bytes);
        char *rest = NULL;
        mode_t type = numbers ? strtoul(numbers, &rest, 10) : 0;
        size_t size = numbers ? strtoul(rest, NULL, 10) : 0;

        if (!name || !numbers || size >= bytes.size || bytes.data[size])
            return fail(EINVAL, "the record of its files is damaged");
        TRY(VEC_PUSH(arena, out, (struct git_file){name, {bytes.data, size}, .mode = type}));
        bytes = (struct blob){bytes.data + size + 1, bytes.size - size - 1};
    }
    return 0;
}
