#include "git/index.h"

#include <endian.h>
#include <limits.h>
#include <strings.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"
#include "base/text_stream.h"
#include "git/hash.h"
#include "git/repository.h"

#define HEADER_SIZE 12
#define STAT_SIZE 40
#define MODIFIED_AT 8
#define MODE_AT 24
#define OWNER_AT 28
#define GROUP_AT 32
#define SIZE_AT 36
#define LENGTH_MASK 0x0fffU
#define STAGE_MASK 0x3000U
#define EXTENDED 0x4000U
#define INTENT_TO_ADD 0x20000000U
#define MODE_GITLINK 0160000

struct index_reader {
    struct arena *arena;
    const char *at, *end;
    uint32_t version;
    size_t name_bytes;
};

static uint32_t number_at(const char *at, size_t size)
{
    uint32_t number = 0;

    memcpy((char *)&number + sizeof(number) - size, at, size);
    return be32toh(number);
}

static char *put_number(char *at, uint32_t number, size_t size)
{
    number = htobe32(number);
    return mempcpy(at, (char *)&number + sizeof(number) - size, size);
}

/* Some filesystems ignore case, and those of Windows also drop dots and know short names. */
static bool names_gitdir(const char *name)
{
    size_t length = strncasecmp(name, ".git", 4) == 0 ? 4 : strncasecmp(name, "git~1", 5) ? 0 : 5;

    return length && strchr("/\\:", name[length + strspn(name + length, ". ")]);
}

bool git_path_is_safe(const char *path)
{
    for (const char *end;; path = end + 1) {
        end = strchrnul(path, '/');
        if ((end - path <= 2 && strspn(path, ".") == (size_t)(end - path)) ||
            (strchr(".gG", *path) && names_gitdir(path)))
            return false;
        if (!*end)
            return true;
    }
}

static int malformed(void)
{
    return fail(EINVAL, "it is not an index that git would write");
}

/* In version 4, a name says how much of the one before it to drop, and then what follows. */
static int read_name(struct index_reader *reader, const char *previous, const char **out)
{
    size_t dropped = 0, kept = reader->version == 4 ? strlen(previous) : 0;

    for (bool more = reader->version == 4; more; dropped += more) {
        if (reader->at == reader->end || dropped > PATH_MAX)
            return malformed();
        more = *reader->at & 0x80;
        dropped = dropped << 7 | (*reader->at++ & 0x7f);
    }
    const char *end = memchr(reader->at, '\0', reader->end - reader->at);
    if (!end || dropped > kept)
        return malformed();
    *out = reader->at;
    reader->at = end + 1;
    if (reader->version < 4)
        return 0;
    if ((reader->name_bytes += kept + (end - *out)) > GIT_FILE_BYTES_MAX)
        return malformed();
    NEED(*out = arena_printf(reader->arena, "%.*s%s", (int)(kept - dropped), previous, *out));
    return 0;
}

static int read_entry(struct index_reader *reader, size_t hash_size, const char *previous,
                      struct git_entry *entry)
{
    if ((size_t)(reader->end - reader->at) < STAT_SIZE + hash_size + 4)
        return malformed();
    entry->data = reader->at;
    reader->at += STAT_SIZE + hash_size + 2;
    uint32_t flags = number_at(reader->at - 2, 2);
    if (flags & EXTENDED) {
        flags |= number_at(reader->at, 2) << 16;
        reader->at += 2;
    }
    entry->flags = flags & ~(LENGTH_MASK | EXTENDED);
    TRY(read_name(reader, previous, &entry->name));

    size_t length = strlen(entry->name), padding = -(size_t)(reader->at - entry->data) % 8;
    if (reader->version < 4 && padding > (size_t)(reader->end - reader->at))
        return malformed();
    reader->at += reader->version < 4 ? padding : 0;
    return (flags & LENGTH_MASK) != MIN(length, LENGTH_MASK) ||
                   (flags >> 16 << 16 & ~(GIT_SKIP_WORKTREE | INTENT_TO_ADD))
               ? malformed()
               : 0;
}

/* An extension whose name starts with a capital may be left out. */
static int read_extensions(struct index_reader *reader, struct git_index *index)
{
    while (reader->at < reader->end) {
        size_t room = reader->end - reader->at;
        char name[5] = "";

        if (room < 8 || number_at(reader->at + 4, 4) > room - 8)
            return malformed();
        struct blob extension = {reader->at, 8 + (size_t)number_at(reader->at + 4, 4)};
        memcpy(name, reader->at, 4);
        reader->at += extension.size;
        index->split |= text_is(name, "link");
        if (text_has_word("TREE REUC link sdir", ' ', name))
            TRY(VEC_PUSH(reader->arena, &index->extensions, extension));
        else if (*name < 'A' || *name > 'Z')
            return malformed();
    }
    return 0;
}

static int check_entry(struct arena *arena, const struct git_index *index,
                       const struct git_entry *entry)
{
    uint32_t mode = number_at(entry->data + MODE_AT, 4);
    const char *path = entry->name;

    if (!index->split && entry > index->entries.at &&
        (strcmp(entry[-1].name, path)
             ?: (int)(entry[-1].flags & STAGE_MASK) - (int)(entry->flags & STAGE_MASK)) >= 0)
        return malformed();
    /* A sparse index has entries for whole folders. */
    if (mode == S_IFDIR && text_ends_with(path, "/"))
        NEED(path = arena_strndup(arena, path, strlen(path) - 1));
    else if (mode != (S_IFREG | 0644) && mode != (S_IFREG | 0755) && mode != S_IFLNK &&
             mode != MODE_GITLINK)
        return malformed();
    if (git_path_is_safe(path) || (index->split && !*entry->name))
        return 0;
    return fail(EINVAL, "it has the path %.200s, which git itself would not add", path);
}

int git_index_read(struct arena *arena, struct blob bytes, size_t hash_size, struct git_index *out)
{
    struct git_index index = {.hash_size = hash_size};

    *out = index;
    if (!bytes.data)
        return 0;
    if (bytes.size < HEADER_SIZE + hash_size || memcmp(bytes.data, "DIRC", 4) != 0)
        return malformed();
    struct index_reader reader = {arena, bytes.data + HEADER_SIZE,
                                  bytes.data + bytes.size - hash_size, number_at(bytes.data + 4, 4),
                                  0};
    size_t count = number_at(bytes.data + 8, 4);
    if (reader.version < 2 || reader.version > 4 || count > bytes.size / (STAT_SIZE + hash_size))
        return malformed();
    TRY(VEC_RESERVE(arena, &index.entries, count));
    for (struct git_entry entry = {.name = ""}; count--;) {
        TRY(read_entry(&reader, hash_size, entry.name, &entry));
        TRY(VEC_PUSH(arena, &index.entries, entry));
    }
    TRY(read_extensions(&reader, &index));
    /* Git looks for this extension at a fixed distance from the end, whatever comes before. */
    size_t distance = 8 + 4 + 2 * hash_size;
    index.has_offsets =
        bytes.size >= distance && memcmp(bytes.data + bytes.size - distance, "EOIE", 4) == 0;
    *out = index;
    return 0;
}

int git_index_parse(struct arena *arena, struct blob bytes, size_t hash_size, struct git_index *out)
{
    TRY(git_index_read(arena, bytes, hash_size, out));
    VEC_EACH (entry, &out->entries)
        TRY(check_entry(arena, out, entry));
    return 0;
}

/* An index can have many megabytes, so it is hashed and written a piece at a time. */
struct index_writer {
    FILE *stream;
    struct git_hash hash;
    size_t used;
    char piece[65536];
};

static void flush(struct index_writer *writer)
{
    git_hash_add(&writer->hash, writer->piece, writer->used);
    fwrite(writer->piece, 1, writer->used, writer->stream);
    writer->used = 0;
}

static void emit(struct index_writer *writer, const char *data, size_t size)
{
    for (size_t part; size; data += part, size -= part) {
        part = MIN(size, sizeof(writer->piece) - writer->used);
        memcpy(writer->piece + writer->used, data, part);
        if ((writer->used += part) == sizeof(writer->piece))
            flush(writer);
    }
}

static void emit_entry(struct index_writer *writer, const struct git_entry *entry, uint32_t owner,
                       uint32_t racy_from)
{
    char head[STAT_SIZE + GIT_HASH_MAX + 4];
    char *end = mempcpy(head, entry->data, STAT_SIZE + writer->hash.size);
    uint32_t extended = entry->flags >> 16;
    size_t length = strlen(entry->name);

    for (size_t field = OWNER_AT; owner && field <= GROUP_AT; field += 4)
        put_number(head + field, number_at(head + field, 4) ?: owner, 4);
    if (racy_from && number_at(head + MODIFIED_AT, 4) >= racy_from)
        put_number(head + SIZE_AT, 0, 4);
    end = put_number(end, entry->flags | (extended ? EXTENDED : 0) | MIN(length, LENGTH_MASK), 2);
    end = extended ? put_number(end, extended, 2) : end;
    emit(writer, head, end - head);
    emit(writer, entry->name, length);
    emit(writer, (char[8]){0}, 8 - (end - head + length) % 8);
}

void git_index_print(FILE *stream, const struct git_index *index, uint32_t owner)
{
    struct index_writer writer = {.stream = stream, .used = HEADER_SIZE, .piece = "DIRC"};
    uint8_t checksum[GIT_HASH_MAX];
    uint32_t version = 2;

    VEC_EACH (entry, &index->entries)
        version = entry->flags >> 16 ? 3 : version;
    put_number(put_number(writer.piece + 4, version, 4), index->entries.count, 4);
    git_hash_begin(&writer.hash, index->hash_size);
    VEC_EACH (entry, &index->entries)
        emit_entry(&writer, entry, owner, index->racy_from);
    VEC_EACH (extension, &index->extensions)
        emit(&writer, extension->data, extension->size);
    flush(&writer);
    git_hash_end(&writer.hash, checksum);
    fwrite(checksum, 1, index->hash_size, stream);
}

int git_index_write(struct arena *arena, const struct git_index *index, uint32_t owner,
                    struct blob *out)
{
    TEXT_STREAM(bytes);

    git_index_print(bytes.file, index, owner);
    return text_stream_keep(&bytes, arena, out);
}

/* The place of the first entry whose name is not before this one. */
static size_t find(const struct git_index *index, const char *name)
{
    size_t low = 0;

    for (size_t high = index->entries.count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (strcmp(index->entries.at[middle].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

size_t git_index_skip(struct git_index *index, const strings *names)
{
    size_t count = 0;

    VEC_EACH (name, names) {
        for (size_t i = find(index, *name);
             i < index->entries.count && text_after(index->entries.at[i].name, *name); i++) {
            struct git_entry *entry = &index->entries.at[i];

            if (path_within(entry->name, *name) && !(entry->flags & STAGE_MASK)) {
                entry->flags |= GIT_SKIP_WORKTREE;
                count++;
            }
        }
    }
    return count;
}

/* The entries of one path: one, or up to three in a conflict. */
struct stages {
    const struct git_index *index;
    size_t first, count;
};

static const char *name_after(const struct stages *stages)
{
    size_t next = stages->first + stages->count;

    return next < stages->index->entries.count ? stages->index->entries.at[next].name : NULL;
}

static void advance(struct stages *stages, const char *name)
{
    stages->first += stages->count;
    for (stages->count = 0; name_after(stages) && text_is(name_after(stages), name);)
        stages->count++;
}

static bool are_same(const struct stages *left, const struct stages *right, uint32_t ignored)
{
    for (size_t i = 0; i < left->count && i < right->count; i++) {
        const struct git_entry *one = &left->index->entries.at[left->first + i];
        const struct git_entry *other = &right->index->entries.at[right->first + i];

        if ((one->flags ^ other->flags) & ~ignored ||
            memcmp(one->data + MODE_AT, other->data + MODE_AT, 4) != 0 ||
            memcmp(one->data + STAT_SIZE, other->data + STAT_SIZE, left->index->hash_size) != 0)
            return false;
    }
    return left->count == right->count;
}

static const char *earlier(const char *one, const char *other)
{
    return !one || (other && strcmp(other, one) < 0) ? other : one;
}

int git_index_merge(struct arena *arena, const struct git_index *base, const struct git_index *host,
                    const struct git_index *task, const strings *skipped, struct git_index *out,
                    strings *changed)
{
    struct stages old = {.index = base}, ours = {.index = host}, theirs = {.index = task};
    bool as_task = true;

    *out = (struct git_index){.hash_size = task->hash_size};
    TRY(VEC_RESERVE(arena, &out->entries, task->entries.count));
    for (const char *name;
         (name = earlier(name_after(&old), earlier(name_after(&ours), name_after(&theirs))));) {
        advance(&old, name);
        advance(&ours, name);
        advance(&theirs, name);
        uint32_t ignored =
            !are_same(&old, &theirs, 0) && path_within_any(name, skipped) ? GIT_SKIP_WORKTREE : 0;
        bool agree = are_same(&ours, &theirs, ignored);
        const struct stages *taken = agree || are_same(&old, &theirs, ignored) ? &ours : &theirs;

        as_task &= agree || taken == &theirs;
        if (taken == &theirs)
            TRY(VEC_PUSH(arena, changed, name));
        for (size_t i = 0; i < taken->count; i++) {
            struct git_entry entry = taken->index->entries.at[taken->first + i];

            entry.flags &= taken == &theirs ? ~ignored : ~0U;
            TRY(VEC_PUSH(arena, &out->entries, entry));
        }
    }
    /* The cached trees describe the task's entries. */
    VEC_EACH (extension, &task->extensions)
        if (as_task || !text_after(extension->data, "TREE"))
            TRY(VEC_PUSH(arena, &out->extensions, *extension));
    return 0;
}

static bool is_gitlink(const struct git_entry *entry)
{
    return number_at(entry->data + MODE_AT, 4) == MODE_GITLINK;
}

bool git_index_adds_gitlink(const struct git_index *index, const struct git_index *other)
{
    VEC_EACH (entry, &index->entries) {
        size_t place = is_gitlink(entry) ? find(other, entry->name) : 0;

        if (is_gitlink(entry) &&
            !(place < other->entries.count && is_gitlink(&other->entries.at[place]) &&
              text_is(other->entries.at[place].name, entry->name)))
            return true;
    }
    return false;
}
