#include "git/guard/objects.h"

#include <endian.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>
#include <zlib.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "git/guard/packs.h"
#include "git/guard/store.h"
#include "git/hash.h"

#define CHUNK_SIZE 65536
#define SPARSE_BYTES_MAX (64 << 20)
#define FANOUT_SIZE (256 * sizeof(uint32_t))

/* It is -EINVAL for a large file of holes, which costs the task nothing and would take hours. */
int git_object_open(int folder, const char *name)
{
    SCOPED_FD fd = open_exact(folder, name, O_RDONLY | O_NONBLOCK);
    struct stat status;

    if (fd < 0 && fd != -ELOOP && fd != -ENXIO)
        return fd;
    if (fd >= 0 && fstat(fd, &status) < 0)
        return fail_errno("cannot look at %s", name);
    if (fd < 0 || !S_ISREG(status.st_mode) ||
        (status.st_size > SPARSE_BYTES_MAX && status.st_blocks < status.st_size / 512 / 100))
        return fail(EINVAL, "%s is not a regular file, or is mostly holes", name);
    return fd_take(&fd);
}

int git_copy_data(int from, int to)
{
    ssize_t moved;

    while ((moved = sendfile(to, from, NULL, INT_MAX)) > 0)
        continue;
    return moved < 0 ? fail_errno("cannot copy an object") : 0;
}

int git_draft_open(int drafts, const char *name, mode_t mode)
{
    TRY(git_file_remove(drafts, name));
    int fd = openat(drafts, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return fd < 0 ? fail_errno("cannot write an object") : fd;
}

static int map_packs(struct git_objects *objects, const char *folder)
{
    const char *path = path_join(objects->arena, folder, "pack");

    NEED(path);
    SCOPED_DIR *dir = opendir(path);
    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        SCOPED_FD fd = text_ends_with(entry->d_name, ".idx")
                           ? looked_at(path, openat(dirfd(dir), entry->d_name,
                                                    O_RDONLY | O_NONBLOCK | O_CLOEXEC))
                           : -1;
        struct stat status;

        if (fd < 0 || looked_at(path, fstat(fd, &status)) < 0 ||
            (size_t)status.st_size < 8 + FANOUT_SIZE)
            continue;
        void *map = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
        if (map == MAP_FAILED)
            return fail_errno("cannot read %s/%s", path, entry->d_name);
        TRY(VEC_PUSH(objects->arena, &objects->pack_maps, (struct blob){map, status.st_size}));
    }
    return 0;
}

int git_objects_open(struct git_objects *objects)
{
    const char *own = path_join(objects->arena, objects->gitdir, "objects");

    NEED(own);
    git_objects_close(objects);
    TRY(VEC_PUSH(objects->arena, &objects->folders, own));
    TRY(git_list_alternates(objects->arena, own, &objects->folders));
    VEC_EACH (folder, &objects->folders)
        TRY(map_packs(objects, *folder));
    return 0;
}

void git_objects_close(struct git_objects *objects)
{
    VEC_EACH (map, &objects->pack_maps)
        munmap((void *)map->data, map->size);
    objects->pack_maps.count = objects->folders.count = 0;
}

/* An index of version 1 has no header, and an offset before each name. */
static bool pack_has(struct blob index, const uint8_t *name, size_t size)
{
    bool old = memcmp(index.data, "\377tOc", 4) != 0;
    size_t start = (old ? 4 : 8) + FANOUT_SIZE, stride = size + (old ? 4 : 0), low = 0;
    const uint32_t *fanout = (const uint32_t *)index.data + (old ? 0 : 2);
    size_t high = be32toh(fanout[*name]);

    for (high = start + high * stride <= index.size ? high : 0; low < high;) {
        size_t middle = low + (high - low) / 2;
        int order = memcmp(index.data + start + middle * stride, name, size);

        if (order == 0)
            return true;
        *(order < 0 ? &low : &high) = middle + (order < 0);
    }
    return false;
}

bool git_objects_have(const struct git_objects *objects, const char *hex)
{
    uint8_t name[GIT_HASH_MAX] = {0};
    char loose[GIT_HEX_SIZE + 1];

    if (strspn(hex, GIT_HEX) != 2 * objects->hash_size)
        return false;
    for (size_t i = 0; i < 2 * objects->hash_size; i++)
        name[i / 2] = name[i / 2] << 4 | (hex[i] <= '9' ? hex[i] - '0' : hex[i] - 'a' + 10);
    VEC_EACH (map, &objects->pack_maps)
        if (pack_has(*map, name, objects->hash_size))
            return true;
    snprintf(loose, sizeof(loose), "%.2s/%.*s", hex, (int)(2 * objects->hash_size - 2), hex + 2);
    VEC_EACH (folder, &objects->folders)
        if (S_ISREG(type_at(*folder, loose)))
            return true;
    return false;
}

static void end_inflating(z_stream *stream)
{
    inflateEnd(stream);
}

/* Returns 1 if the file is one compressed stream whose content has that name. */
static int holds_object(int fd, size_t hash_size, const char *hex)
{
    static unsigned char packed[CHUNK_SIZE], plain[CHUNK_SIZE];
    SCOPED(end_inflating) z_stream stream = {0};
    char found[GIT_HEX_SIZE];
    struct git_hash hash;
    int status = Z_OK;
    off_t at = 0;

    NEED(inflateInit(&stream) == Z_OK);
    git_hash_begin(&hash, hash_size);
    while (status == Z_OK) {
        ssize_t got = stream.avail_in ? 0 : pread(fd, packed, sizeof(packed), at);

        if (got < 0)
            return fail_errno("cannot read an object");
        if (got > 0) {
            stream.next_in = packed;
            stream.avail_in = got;
            at += got;
        }
        stream.next_out = plain;
        stream.avail_out = sizeof(plain);
        status = inflate(&stream, Z_NO_FLUSH);
        git_hash_add(&hash, plain, sizeof(plain) - stream.avail_out);
    }
    NEED(status != Z_MEM_ERROR);
    return status == Z_STREAM_END && (off_t)stream.total_in == lseek(fd, 0, SEEK_END) &&
           text_is(git_hash_end_hex(&hash, found), hex);
}

/* The copy is checked, since the task may still be writing to its own file. */
static int land_loose(struct git_objects *objects, int host, int folder, const char *hex)
{
    SCOPED_FD from = git_object_open(folder, hex + 2);
    SCOPED_FD draft = git_draft_open(objects->drafts, DRAFT, 0444);
    int sound = 0;

    TRY(draft);
    if (from == -ENOENT)
        return 0;
    if (from != -EINVAL) {
        TRY(from);
        TRY(git_copy_data(from, draft));
        TRY(sound = holds_object(draft, objects->hash_size, hex));
    }
    if (!sound)
        return git_note(objects->notes,
                        "left out of %s: the object %s, since its content does not have that name",
                        objects->gitdir, hex);
    SCOPED_FD to = git_folder_make(host, (char[]){hex[0], hex[1], '\0'});
    TRY(to);
    return renameat(objects->drafts, DRAFT, to, hex + 2) < 0 ? fail_errno("cannot write %s", hex)
                                                             : 0;
}

static bool is_fanout(const char *name)
{
    return strspn(name, GIT_HEX) == 2 && !name[2];
}

static int land_fanout(struct git_objects *objects, int host, int view, const char *name)
{
    SCOPED_DIR *dir = dir_open(view, name);
    char hex[NAME_MAX + 3];

    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        *(char *)mempcpy(stpcpy(hex, name), entry->d_name, strlen(entry->d_name)) = '\0';
        if (strlen(hex) == 2 * objects->hash_size && !hex[strspn(hex, GIT_HEX)] &&
            !git_objects_have(objects, hex))
            TRY(land_loose(objects, host, dirfd(dir), hex));
    }
    return 0;
}

static int note_alternates(struct git_objects *objects, const char *view)
{
    strings borrowed = {0};

    TRY(git_list_alternates(objects->arena, view, &borrowed));
    VEC_EACH (folder, &borrowed)
        if (!text_ends_with(*folder, "/" GIT_HOST_OBJECTS) &&
            !strings_have(&objects->folders, *folder))
            return git_note(objects->notes, "left out of %s: the task's changes to its alternates",
                            objects->gitdir);
    return 0;
}

int git_objects_land(struct git_objects *objects, const char *view, struct name_index *packs)
{
    const char *path = path_join(objects->arena, view, "objects");

    NEED(path);
    SCOPED_FD from = open_exact(AT_FDCWD, path, O_PATH | O_DIRECTORY);
    SCOPED_DIR *dir = from < 0 ? NULL : dir_open(from, ".");
    if (!dir)
        return 0;
    TRY(git_objects_open(objects));
    SCOPED_FD host = open_exact(AT_FDCWD, objects->folders.at[0], O_PATH | O_DIRECTORY);
    TRY(host);
    for (const struct dirent *entry; (entry = dir_next(dir));)
        if (is_fanout(entry->d_name))
            TRY(land_fanout(objects, host, from, entry->d_name));
    TRY(note_alternates(objects, path));
    int landed = git_packs_land(objects, host, from, path, packs);
    return landed > 0 ? git_objects_open(objects) : landed;
}

/* As a local clone does, it links where it can. */
static int share_folder(int from, int to, const char *name)
{
    SCOPED_DIR *dir = dir_open(from, name);
    SCOPED_FD target = git_folder_make(to, name);

    TRY(target);
    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        if (!S_ISREG(dir_entry_type(dir, entry)) || strstr(entry->d_name, "tmp") ||
            text_after(entry->d_name, "multi-pack-index") ||
            linkat(dirfd(dir), entry->d_name, target, entry->d_name, 0) == 0 || errno == EEXIST)
            continue;
        SCOPED_FD source = open_exact(dirfd(dir), entry->d_name, O_RDONLY);
        SCOPED_FD copy = git_draft_open(target, "tmp_obj", 0444);
        TRY(source);
        TRY(copy);
        TRY(git_copy_data(source, copy));
        if (renameat(target, "tmp_obj", target, entry->d_name) < 0)
            return fail_errno("cannot write %s", entry->d_name);
    }
    return 0;
}

static int share_objects(const char *source, int to)
{
    SCOPED_FD from = open_exact(AT_FDCWD, source, O_PATH | O_DIRECTORY);
    SCOPED_DIR *dir = from < 0 ? NULL : dir_open(from, ".");

    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        if (is_fanout(entry->d_name) || text_is(entry->d_name, "pack"))
            TRY(share_folder(from, to, entry->d_name));
    return 0;
}

/* The host's folder for which that line names the mount, or null. */
static const char *lender_of(struct arena *arena, const struct git_job *job, const char *line)
{
    const char *gitdir =
        text_ends_with(line, "/" GIT_HOST_OBJECTS) ? path_parent(arena, line) : NULL;

    return gitdir && path_within_any(gitdir, &job->lists[JOB_VIEWS]) &&
                   !text_has_word(gitdir, '/', "..")
               ? path_join(arena, gitdir, "objects")
               : NULL;
}

int git_objects_dissociate(struct arena *arena, const struct git_job *job, const char *gitdir,
                           struct blob alternates)
{
    const char *path = path_join(arena, gitdir, "objects"), *rest = "";
    char *lines = arena_strdup(arena, alternates.data);
    strings kept = {0}, lenders = {0};

    NEED(path && lines);
    for (const char *line, *lender; (line = strsep(&lines, "\n"));) {
        if (!(lender = lender_of(arena, job, line)))
            TRY(*line ? VEC_PUSH(arena, &kept, line) : 0);
        else if (!strings_have(&lenders, lender))
            TRY(VEC_PUSH(arena, &lenders, lender));
    }
    SCOPED_FD objects = lenders.count ? open_exact(AT_FDCWD, path, O_PATH | O_DIRECTORY) : -1;
    if (!lenders.count)
        return 0;
    TRY(objects);
    VEC_EACH (lender, &lenders) {
        TRY(share_objects(*lender, objects));
        TRY(git_list_alternates(arena, *lender, &kept));
    }
    VEC_EACH (line, &kept)
        NEED(rest = arena_printf(arena, "%s%s\n", rest, *line));
    SCOPED_FD info = git_folder_make(objects, "info");
    TRY(info);
    TRY(git_file_remove(info, "alternates"));
    if (*rest)
        TRY(git_file_create(info, "alternates", &(struct git_file){.content = blob_of(rest)}));
    return 1;
}
