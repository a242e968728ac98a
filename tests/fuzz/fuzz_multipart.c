/* A Content-Type, and after it a form. However the form is cut into pieces, its parts are the same.
 */
#include "daemon/http/multipart.h"

#include <sys/param.h>

#include "fuzz.h"

static int note_part(void *parts, const char *name, const char *filename)
{
    return evbuffer_add_printf(parts, "<%s|%s>", name, filename);
}

static int note_data(void *parts, struct blob data)
{
    return evbuffer_add(parts, data.data, data.size);
}

static bool read_form(const char *type, struct blob body, size_t step, struct evbuffer *parts)
{
    SCOPED(multipart_close)
    struct multipart form = {.on_part = note_part, .on_data = note_data, .context = parts};
    int result = multipart_open(&form, type);

    for (size_t at = 0; result == 0 && at < body.size; at += step)
        result = multipart_feed(&form, (struct blob){body.data + at, MIN(step, body.size - at)});
    return result == 0 && multipart_end(&form) == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_BUFFER at_once = evbuffer_new();
    SCOPED_BUFFER in_pieces = evbuffer_new();
    const char *text = (const char *)data, *end = memchr(text, '\n', size);
    SCOPED_ARENA arena = {0};

    if (!end)
        return 0;
    const char *type = arena_strndup(&arena, text, end - text);
    struct blob body = {end + 1, text + size - end - 1};
    bool is_whole = read_form(type, body, size, at_once);
    REQUIRE(read_form(type, body, 1 + size % 7, in_pieces) == is_whole);
    struct blob left = contents_of(at_once), right = contents_of(in_pieces);
    REQUIRE(!is_whole ||
            (left.size == right.size && memcmp(left.data, right.data, left.size) == 0));
    return 0;
}
