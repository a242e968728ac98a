#include "daemon/http/multipart.h"

#include <string.h>
#include <sys/param.h>

#include "base/text.h"

#define PART_HEAD_MAX 16384

/* Browsers escape three characters with a percent sign, and other clients two with a backslash. */
static const char *unquote(const char *text, char *out)
{
    static const char *const escapes[][2] = {
        {"%22", "\""}, {"%0A", "\n"}, {"%0D", "\r"}, {"\\\"", "\""}, {"\\\\", "\\"}};

    while (*text && *text != '"') {
        size_t length = 1;

        *out = *text;
        for (size_t i = 0; i < COUNT(escapes); i++) {
            if (text_after(text, escapes[i][0])) {
                *out = *escapes[i][1];
                length = strlen(escapes[i][0]);
            }
        }
        text += length;
        out++;
    }
    *out = '\0';
    return text;
}

/* Finds a parameter in `VALUE; NAME=TOKEN; NAME="TEXT"`. One that is missing is empty. */
static char *parameter_of(struct arena *arena, const char *field, const char *wanted)
{
    char *value = arena_alloc(arena, strlen(field) + 1, 1);

    while (value && (field = strchr(field, ';'))) {
        const char *name = field + strspn(field, "; \t");
        size_t length = strcspn(name, "=;");

        field = name + length + (name[length] == '=');
        if (*field == '"')
            field = unquote(field + 1, value);
        else
            *(char *)mempcpy(value, field, strcspn(field, "; \t")) = '\0';
        if (length == strlen(wanted) && strncasecmp(name, wanted, length) == 0)
            return value;
        *value = '\0';
    }
    return value;
}

int multipart_open(struct multipart *form, const char *content_type)
{
    SCOPED_ARENA arena = {0};
    const char *boundary = parameter_of(&arena, content_type, "boundary");

    NEED(boundary);
    if (!*boundary || strlen(boundary) > MULTIPART_BOUNDARY_MAX)
        return fail(EBADMSG, "the form needs a boundary of up to %d bytes", MULTIPART_BOUNDARY_MAX);
    snprintf(form->delimiter, sizeof(form->delimiter), "\r\n--%s", boundary);
    /* The first delimiter has no line break before it. */
    NEED((form->unread = evbuffer_new()) && evbuffer_add(form->unread, "\r\n", 2) == 0);
    return 0;
}

void multipart_close(struct multipart *form)
{
    buffer_release(&form->unread);
}

/* Each of these two returns 1 if it has come to the next state. */
static int read_data(struct multipart *form, struct blob unread)
{
    size_t length = strlen(form->delimiter);
    const char *end = memmem(unread.data, unread.size, form->delimiter, length);
    size_t size = end ? (size_t)(end - unread.data) : unread.size - MIN(unread.size, length - 1);

    if (size && form->state == MULTIPART_DATA)
        TRY(form->on_data(form->context, (struct blob){unread.data, size}));
    evbuffer_drain(form->unread, end ? size + length : size);
    if (end)
        form->state = MULTIPART_HEAD;
    return !!end;
}

static int read_head(struct multipart *form, struct blob unread)
{
    const char *end = memmem(unread.data, MIN(unread.size, PART_HEAD_MAX), "\r\n\r\n", 4);
    SCOPED_ARENA arena = {0};

    if (unread.size >= 2 && memcmp(unread.data, "--", 2) == 0)
        return form->state = MULTIPART_END, 1;
    if (!end)
        return unread.size < PART_HEAD_MAX
                   ? 0
                   : fail(EMSGSIZE, "the head of a part is larger than %d KiB",
                          PART_HEAD_MAX >> 10);
    size_t size = end - unread.data;
    char *head = memchr(unread.data, '\0', size) ? "" : arena_strndup(&arena, unread.data, size);
    NEED(head);
    char *field = strcasestr(head, "\r\ncontent-disposition:");
    if (!field || head[strspn(head, " \t")] != '\r')
        return fail(EBADMSG, "a part of the form has no Content-Disposition");
    *strchrnul(field + 1, '\r') = '\0';
    const char *name = parameter_of(&arena, field, "name"),
               *filename = parameter_of(&arena, field, "filename");
    NEED(name && filename);
    TRY(form->on_part(form->context, name, filename));
    evbuffer_drain(form->unread, size + 4);
    return form->state = MULTIPART_DATA, 1;
}

int multipart_feed(struct multipart *form, struct blob piece)
{
    int moved = 1;

    if (form->state != MULTIPART_END)
        NEED(evbuffer_add(form->unread, piece.data, piece.size) == 0);
    while (moved && form->state != MULTIPART_END) {
        struct blob unread = contents_of(form->unread);

        NEED(unread.data);
        TRY(moved = (form->state == MULTIPART_HEAD ? read_head : read_data)(form, unread));
    }
    return 0;
}

int multipart_end(const struct multipart *form)
{
    return form->state == MULTIPART_END ? 0
                                        : fail(EBADMSG, "the form ends before its last boundary");
}
