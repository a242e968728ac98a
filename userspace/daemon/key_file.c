#include "daemon/key_file.h"

#include <fcntl.h>
#include <sha2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/replace.h"
#include "base/text.h"
#include "ipc/protocol.h"

#define SPACES " \t\r"
#define NAME_LETTERS LETTERS_AND_DIGITS "._-@"
#define LINES_MAX 4096
#define NUMBER_MAX 1000000

static int check_name(const char *name)
{
    if (!name || !*name || name[strspn(name, NAME_LETTERS)] || strlen(name) >= CALLER_NAME_SIZE)
        return fail(EINVAL, "a caller's name has up to %d letters, digits and ._-@",
                    CALLER_NAME_SIZE - 1);
    return 0;
}

static int read_number(const char *word, const char *text, uint64_t least, uint64_t *out)
{
    *out = strtoull(text, NULL, 10);
    if (!*text || text[strspn(text, DIGITS)] || *out < least || *out > NUMBER_MAX)
        return fail(EINVAL, "%.40s needs a number from %d to %d", word, (int)least, NUMBER_MAX);
    return 0;
}

/* The word is not quoted, since a key may have been pasted there. */
static int read_right(const char *word, struct caller_rights *rights)
{
    const char *value = strchrnul(word, '=') + 1;

    if (text_after(word, "policies="))
        rights->policies = value;
    else if (text_after(word, "images="))
        rights->images = value;
    else if (text_after(word, "quota="))
        return read_number("quota", value, 0, &rights->quota);
    else if (text_after(word, "rate="))
        return read_number("rate", value, 1, &rights->rate);
    else if (text_is(word, "lend-secrets"))
        rights->lends_secrets = true;
    else if (text_is(word, "public-ports"))
        rights->public_ports = true;
    else
        return fail(EINVAL, "the rights are policies=LIST, images=LIST, quota=NUMBER, rate=NUMBER, "
                            "lend-secrets and public-ports, with no space in any");
    return 0;
}

static int read_key(const char *word, struct caller_rights *rights)
{
    const char *hash = text_after(word ?: "", "sha256:") ?: "";
    char digest[SHA256_DIGEST_STRING_LENGTH];

    if (strlen(hash) != KEY_HASH_SIZE - 1 || hash[strspn(hash, HEX_DIGITS)])
        return fail(EINVAL, "after its name a key has sha256:HASH, as baileyd --new-key writes it");
    rights->hash = hash;
    SHA256Data((const uint8_t *)rights->name, strlen(rights->name), digest);
    digest[8] = '\0';
    rights->number =
        KEY_CALLER_FIRST + 1 + strtoul(digest, NULL, 16) % (ANY_USER - KEY_CALLER_FIRST - 1);
    return 0;
}

static int check_distinct(const key_lines *earlier, const struct caller_rights *rights)
{
    VEC_EACH (other, earlier) {
        if (!other->hash != !rights->hash)
            continue;
        if (text_is(other->hash ?: other->name, rights->hash ?: rights->name))
            return fail(EINVAL, "line %u has that %s already", other->line,
                        rights->hash ? "key" : "user");
        if (rights->hash && other->number == rights->number && !text_is(other->name, rights->name))
            return fail(EINVAL, "the name would get the number of %s; choose another", other->name);
    }
    return earlier->count < LINES_MAX ? 0 : fail(E2BIG, "the file may have %d callers", LINES_MAX);
}

static int read_line(struct arena *arena, char *line, unsigned number, key_lines *out)
{
    struct caller_rights rights = {.line = number, .quota = UINT64_MAX, .rate = UINT64_MAX};

    line[strcspn(line, "#")] = '\0';
    const char *kind = strtok_r(line, SPACES, &line);
    if (!kind)
        return 0;
    if (!text_has_word("key user", ' ', kind))
        return fail(EINVAL, "a line starts with key or user");
    rights.name = strtok_r(NULL, SPACES, &line);
    if (!text_is(kind, "user") || !text_is(rights.name ?: "", "*"))
        TRY(check_name(rights.name));
    if (text_is(kind, "key"))
        TRY(read_key(strtok_r(NULL, SPACES, &line), &rights));
    for (const char *word; (word = strtok_r(NULL, SPACES, &line));)
        TRY(read_right(word, &rights));
    return check_distinct(out, &rights) ?: VEC_PUSH(arena, out, rights);
}

static const char *line_end_of(const char *text)
{
    return strchr(text, '\r') && !strchr(text, '\n') ? "\r" : "\n";
}

int key_file_parse(struct arena *arena, const char *name, struct blob text, key_lines *out)
{
    char *cursor = arena_strndup(arena, text.data, text.size);
    key_lines lines = {0};

    NEED(cursor);
    if (memchr(text.data, '\0', text.size))
        return fail(EILSEQ, "%s: it holds a NUL; save it as UTF-8", name);
    cursor += byte_order_mark_size(text);
    const char *ends = line_end_of(cursor);
    for (unsigned number = 1; cursor; number++) {
        int result = read_line(arena, strsep(&cursor, ends), number, &lines);

        if (result < 0)
            return fail_within(result, "%s:%u", name, number);
    }
    *out = lines;
    return 0;
}

/* An edit of the file. Its folder is locked, since the file itself is replaced. */
struct key_edit {
    struct arena arena;
    const char *path;
    int folder;
    mode_t mode;
    struct blob text;
    key_lines lines;
};

static void edit_close(struct key_edit *edit)
{
    fd_close(&edit->folder);
    arena_free(&edit->arena);
}

static int edit_open(struct key_edit *edit, const char *path)
{
    SCOPED_FREE char *real = realpath(path, NULL);
    const char *folder = path_parent(&edit->arena, real ?: path);
    struct stat status = {.st_mode = 0600};

    NEED(folder && (edit->path = arena_strdup(&edit->arena, real ?: path)));
    edit->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (edit->folder < 0 || flock(edit->folder, LOCK_EX) < 0)
        return fail_errno("cannot lock the folder %s", folder);
    edit->text = blob_of("");
    if (stat(edit->path, &status) == 0 || errno != ENOENT)
        TRY(file_load(&edit->arena, AT_FDCWD, edit->path, KEY_FILE_BYTES_MAX, &edit->text));
    edit->mode = status.st_mode & 0777;
    return key_file_parse(&edit->arena, path, edit->text, &edit->lines);
}

static int edit_commit(struct key_edit *edit, const char *text)
{
    NEED(text);
    TRY(key_file_parse(&edit->arena, edit->path, blob_of(text), &edit->lines));
    return file_replace(AT_FDCWD, edit->path, blob_of(text), edit->mode);
}

int key_file_add(const char *path, const char *name, const char *rights)
{
    SCOPED(edit_close) struct key_edit edit = {.folder = -1};
    char digest[SHA256_DIGEST_STRING_LENGTH], key[KEY_HASH_SIZE];
    uint8_t random[32];

    TRY(check_name(name));
    if (rights && strpbrk(rights, "\r\n#"))
        return fail(EINVAL, "--rights has words on one line, such as 'policies=medium quota=8'");
    TRY(edit_open(&edit, path));
    if (getrandom(random, sizeof(random), 0) != sizeof(random))
        return fail_errno("cannot get random bytes");
    snprintf(key, sizeof(key), KEY_PREFIX "%.*s", KEY_DIGITS,
             SHA256Data(random, sizeof(random), digest));
    const char *old = edit.text.data, *end = line_end_of(old);
    TRY(edit_commit(&edit, arena_printf(&edit.arena, "%s%skey %s sha256:%s%s%s%s", old,
                                        *old && !text_ends_with(old, end) ? end : "", name,
                                        SHA256Data((const uint8_t *)key, strlen(key), digest),
                                        rights ? " " : "", rights ?: "", end)));
    return puts(key) < 0 || fflush(stdout) != 0 ? fail_errno("cannot print the key") : 0;
}

static bool is_key_of(const key_lines *lines, unsigned number, const char *name)
{
    VEC_EACH (line, lines)
        if (line->line == number)
            return line->hash && text_is(line->name, name);
    return false;
}

int key_file_revoke(const char *path, const char *name)
{
    SCOPED(edit_close) struct key_edit edit = {.folder = -1};

    TRY(check_name(name) ?: edit_open(&edit, path));
    const char *line = edit.text.data, *ends = line_end_of(line);
    char *kept = arena_alloc(&edit.arena, edit.text.size + 1, 1), *end = kept;
    NEED(kept);
    for (unsigned number = 1; *line; number++) {
        size_t length = strcspn(line, ends);

        length += !!line[length];
        if (!is_key_of(&edit.lines, number, name))
            end = mempcpy(end, line, length);
        line += length;
    }
    if (end == kept + edit.text.size)
        return fail(ENOENT, "%s has no key of %s", path, name);
    return edit_commit(&edit, kept);
}
