#include "review/format.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>

#include "base/path.h"
#include "base/text.h"

/* The fields of a line that have yet to be read. A missing or bad one sets `failed`. */
struct line {
    char *rest;
    bool failed;
};

static char *unescape(struct line *line, char *field)
{
    char *out = field;

    for (const char *in = field; *in; out++) {
        if (*in != '\\' || in[1] == '\\') {
            *out = *in;
            in += *in == '\\' ? 2 : 1;
        } else if (in[1] == 'x' && isxdigit((uint8_t)in[2]) && isxdigit((uint8_t)in[3])) {
            *out = (char)strtol((char[]){in[2], in[3], 0}, NULL, 16);
            line->failed |= !*out;
            in += 4;
        } else {
            line->failed = true;
            break;
        }
    }
    *out = '\0';
    return field;
}

static const char *take_text(struct line *line)
{
    line->failed |= !line->rest;
    return line->rest ? unescape(line, strsep(&line->rest, "\t")) : "";
}

static uint64_t take_number(struct line *line, int base)
{
    const char *text = take_text(line);
    char *end;

    errno = 0;
    uint64_t number = strtoull(text, &end, base);
    line->failed |= !isdigit((uint8_t)*text) || *end || errno;
    return number;
}

/* Absolute, and with no name that is empty, "." or "..". */
static bool is_plain_path(const char *path)
{
    while (*path == '/') {
        size_t length = strcspn(++path, "/");

        if (length > NAME_MAX || (length <= 2 && strspn(path, ".") == length))
            return false;
        path += length;
        if (!*path)
            return true;
    }
    return false;
}

static const char *take_path(struct line *line)
{
    const char *path = take_text(line);

    line->failed |= !is_plain_path(path);
    return path;
}

static bool is_digest(const char *text)
{
    return strspn(text, HEX_DIGITS) == DIGEST_LENGTH && !text[DIGEST_LENGTH];
}

static struct version take_version(struct line *line, bool may_be_unknown)
{
    struct version version = {.mode = take_number(line, 8)};

    version.size = take_number(line, 10);
    version.content = take_text(line);
    line->failed |= version.mode & ~(S_IFMT | ALLPERMS) || version.mode & (S_ISUID | S_ISGID) ||
                    (version.mode && !(version.mode & S_IFMT));
    if (S_ISREG(version.mode) && (*version.content || !may_be_unknown))
        line->failed |= !is_digest(version.content);
    return version;
}

static int parse_change(struct review *review, struct line *line)
{
    struct change change = {.path = take_path(line)};
    size_t count = review->changes.count;
    bool granted = false;

    change.before = take_version(line, true);
    change.after = take_version(line, false);
    VEC_EACH (root, &review->roots)
        granted |= path_within(change.path, *root);
    line->failed |= !granted || !(change.before.mode | change.after.mode) ||
                    (count && path_compare(review->changes.at[count - 1].path, change.path) >= 0);
    return VEC_PUSH(review->arena, &review->changes, change);
}

static int parse_seen(struct review *review, struct line *line)
{
    struct seen seen = {.path = take_path(line)};
    size_t count = review->snapshot.count;

    seen.mode = take_number(line, 8);
    seen.inode = take_number(line, 10);
    seen.size = take_number(line, 10);
    seen.changed = take_number(line, 10);
    line->failed |= count && path_compare(review->snapshot.at[count - 1].path, seen.path) >= 0;
    return VEC_PUSH(review->arena, &review->snapshot, seen);
}

static int parse_base(struct review *review, struct line *line)
{
    struct base base = {.path = take_path(line)};

    base.version = take_version(line, true);
    return VEC_PUSH(review->arena, &review->bases, base);
}

static int parse_restriction(struct review *review, struct line *line, bool denies)
{
    struct restriction restriction = {.denies = denies, .label = take_text(line)};

    restriction.path = take_text(line);
    restriction.pattern = take_text(line);
    line->failed |= *restriction.path ? *restriction.path != '/' : !*restriction.pattern;
    return VEC_PUSH(review->arena, &review->restrictions, restriction);
}

static int parse_line(struct review *review, struct line *line)
{
    const char *kind = take_text(line);

    if (text_is(kind, "change"))
        return parse_change(review, line);
    if (text_is(kind, "seen"))
        return parse_seen(review, line);
    if (text_is(kind, "deny") || text_is(kind, "readonly"))
        return parse_restriction(review, line, text_is(kind, "deny"));
    if (text_is(kind, "root"))
        return VEC_PUSH(review->arena, &review->roots, take_path(line));
    if (text_is(kind, "base"))
        return parse_base(review, line);
    if (text_is(kind, "grant"))
        return VEC_PUSH(review->arena, &review->grants, take_path(line));
    if (text_is(kind, "setting"))
        return VEC_PUSH(review->arena, &review->linked_settings, take_path(line));
    if (text_is(kind, "protects"))
        review->protects = true;
    else if (text_is(kind, "started"))
        review->started = take_number(line, 10);
    else if (text_is(kind, "program"))
        review->program = take_text(line);
    else if (text_is(kind, "exit"))
        review->exit_code = (uint8_t)take_number(line, 10);
    else
        line->failed = true;
    return 0;
}

int format_parse(struct review *review, struct blob text)
{
    char *rest = arena_strndup(review->arena, text.data, text.size);

    NEED(rest);
    const char *format = strsep(&rest, "\n");
    if (!text_is(format, REVIEW_FORMAT))
        return fail(ENOTSUP, "its format, '%.32s', is unknown to this release", format);
    for (size_t number = 2; rest && *rest; number++) {
        if (text_is(rest, "end\n"))
            return 0;
        struct line line = {strsep(&rest, "\n"), false};
        TRY(parse_line(review, &line));
        if (line.failed || line.rest)
            return fail(EINVAL, "line %zu is damaged", number);
    }
    return fail(EINVAL, "it has been cut short");
}

static int put_text(FILE *stream, const char *text)
{
    SCOPED_FREE char *escaped = text_escape(text);

    NEED(escaped);
    fprintf(stream, "\t%s", escaped);
    return 0;
}

/* Starts a line, and so ends the one before it. */
static int put_line(FILE *stream, const char *kind, const char *first)
{
    fprintf(stream, "\n%s", kind);
    return put_text(stream, first);
}

static int put_version(FILE *stream, const struct version *version)
{
    fprintf(stream, "\t%" PRIo64 "\t%" PRIu64, version->mode, version->size);
    return put_text(stream, version->content);
}

int format_write_task(FILE *stream, const struct review *review)
{
    fprintf(stream, REVIEW_FORMAT "\nstarted\t%" PRIu64, review->started);
    TRY(put_line(stream, "program", review->program));
    VEC_EACH (root, &review->roots)
        TRY(put_line(stream, "root", *root));
    if (review->protects)
        fputs("\nprotects", stream);
    VEC_EACH (grant, &review->grants)
        TRY(put_line(stream, "grant", *grant));
    VEC_EACH (setting, &review->linked_settings)
        TRY(put_line(stream, "setting", *setting));
    VEC_EACH (restriction, &review->restrictions) {
        TRY(put_line(stream, restriction->denies ? "deny" : "readonly", restriction->label));
        TRY(put_text(stream, restriction->path));
        TRY(put_text(stream, restriction->pattern));
    }
    fputs("\nend\n", stream);
    return 0;
}

int format_write_snapshot(FILE *stream, const struct review *review)
{
    fputs(REVIEW_FORMAT, stream);
    VEC_EACH (seen, &review->snapshot) {
        TRY(put_line(stream, "seen", seen->path));
        fprintf(stream, "\t%" PRIo64 "\t%" PRIu64 "\t%" PRIu64 "\t%" PRIu64, seen->mode,
                seen->inode, seen->size, seen->changed);
    }
    fputs("\nend\n", stream);
    return 0;
}

int format_write_bases(FILE *stream, const struct review *review)
{
    fputs(REVIEW_FORMAT, stream);
    VEC_EACH (base, &review->bases) {
        TRY(put_line(stream, "base", base->path));
        TRY(put_version(stream, &base->version));
    }
    fputs("\nend\n", stream);
    return 0;
}

int format_write_changes(FILE *stream, const struct review *review)
{
    fputs(REVIEW_FORMAT, stream);
    if (review->exit_code >= 0)
        fprintf(stream, "\nexit\t%d", review->exit_code);
    VEC_EACH (change, &review->changes) {
        TRY(put_line(stream, "change", change->path));
        TRY(put_version(stream, &change->before));
        TRY(put_version(stream, &change->after));
    }
    fputs("\nend\n", stream);
    return 0;
}
