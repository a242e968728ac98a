#include "gateway/range.h"

#include <inttypes.h>
#include <sys/param.h>

#include "base/text.h"
#include "gateway/scrub.h"

#define MARGIN ((int64_t)SCRUB_WINDOW)
#define ABSENT (-1)

/* Takes `before` and the number that follows it, if any. `*text` becomes null if it is not so. */
static int64_t take_number(const char **text, const char *before)
{
    if (!*text || strncasecmp(*text, before, strlen(before)) != 0) {
        *text = NULL;
        return ABSENT;
    }
    const char *number = *text + strlen(before);
    size_t digits = strspn(number, DIGITS);

    *text = number + digits;
    return digits ? MIN(strtoll(number, NULL, 10), INT64_MAX / 2) : ABSENT;
}

static bool read_range(const char *text, struct range *range)
{
    range->first = take_number(&text, "bytes=");
    range->last = take_number(&text, "-");
    return text && !*text &&
           (range->last == ABSENT ? range->first >= 0 : range->first <= range->last);
}

static const char *write_widened(struct arena *arena, const struct range *range)
{
    int64_t first = MAX(range->first - MARGIN, 0), last = range->last + MARGIN;

    if (range->first == ABSENT)
        return arena_printf(arena, "bytes=-%" PRId64, last);
    if (range->last == ABSENT)
        return arena_printf(arena, "bytes=%" PRId64 "-", first);
    return arena_printf(arena, "bytes=%" PRId64 "-%" PRId64, first, last);
}

int range_widen(struct range *range, struct flow *request)
{
    /* Azure's clients use a header of their own, which its servers prefer. */
    const char *name = flow_get(request, "x-ms-range") ? "x-ms-range" : "Range";
    const char *text = flow_get(request, name);

    range->fetches = text_has_word("GET,HEAD", ',', request->method);
    /* Uploads say with it where to write, and some APIs count rows with it. */
    if (!text || !strcasestr(text, "bytes") || !range->fetches)
        return 0;
    flow_remove(request, "range");
    flow_remove(request, name);
    range->asked = read_range(text, range);
    range->conditional = flow_get(request, "if-range");
    if (!range->asked)
        return 0;
    NEED(text = write_widened(request->arena, range));
    return flow_set(request, name, text);
}

static int refuse(void)
{
    return fail(ENOTSUP, "the reply is a part that cannot be searched for secrets; ask for all of "
                         "it, or for one range of bytes with GET and Range");
}

/* A digest would be wrong for the client's range, and would tell of the bytes in its margins. */
static int rewrite_head(struct flow *response, int64_t first, int64_t last, int64_t total)
{
    static const char *const digests[] = {"content-md5", "content-digest", "x-ms-content-crc64"};
    const char *text = first <= last
                           ? arena_printf(response->arena, "bytes %" PRId64 "-%" PRId64 "/%" PRId64,
                                          first, last, total)
                           : arena_printf(response->arena, "bytes */%" PRId64, total);

    NEED(text);
    ARRAY_EACH (digest, digests)
        flow_remove(response, *digest);
    response->length = MAX(last - first + 1, 0);
    response->status = first <= last ? 206 : 416;
    response->reason = first <= last ? "Partial Content" : "Range Not Satisfiable";
    return flow_set(response, "Content-Range", text);
}

static bool is_encoded(const struct flow *response)
{
    const char *coding = flow_get(response, "content-encoding") ?: "";

    return *coding && strcasecmp(coding, "identity") != 0;
}

/* Some hosts answer 200 to a range that its margins have made the whole. */
static bool is_whole_by_widening(const struct range *range, const struct flow *response)
{
    return range->asked && !range->conditional && response->status == 200 && response->length > 0 &&
           !is_encoded(response) && strcasestr(flow_get(response, "accept-ranges") ?: "", "bytes");
}

/* The host has sent from `start` to `end`, both included. */
static int select_part(struct range *range, struct flow *response, int64_t start, int64_t end,
                       int64_t total)
{
    int64_t first = range->first == ABSENT ? MAX(total - range->last, 0) : range->first;
    int64_t last =
        range->first == ABSENT || range->last == ABSENT ? total - 1 : MIN(range->last, total - 1);

    if (start > MAX(first - MARGIN, 0) || end < MIN(last + MARGIN, total - 1) ||
        is_encoded(response))
        return refuse();
    range->cuts = true;
    range->skip = first - start;
    range->left = MAX(last - first + 1, 0);
    return rewrite_head(response, first, last, total);
}

int range_narrow(struct range *range, struct flow *response)
{
    const char *text = flow_get(response, "content-range");
    const char *type = flow_get(response, "content-type");

    if (response->status / 100 != 2)
        return 0;
    if (type && strcasestr(type, "byteranges"))
        return refuse();
    if (!text && is_whole_by_widening(range, response))
        return select_part(range, response, 0, response->length - 1, response->length);
    if (!text || !strcasestr(text, "bytes"))
        return range->asked && response->status == 206 ? refuse() : 0;
    int64_t start = take_number(&text, "bytes ");
    int64_t end = take_number(&text, "-");
    int64_t total = take_number(&text, "/");
    bool sound = text && !*text && start >= 0 && start <= end && end < total;

    if (range->asked)
        return sound ? select_part(range, response, start, end, total) : refuse();
    /* An upload may be answered with the range that was stored. */
    bool is_part = response->status == 206 || range->fetches;
    return is_part && !(sound && start == 0 && end == total - 1) ? refuse() : 0;
}

int range_cut(struct range *range, struct evbuffer *in, struct evbuffer *out)
{
    size_t skipped = MIN(range->skip, evbuffer_get_length(in));
    size_t size = MIN(range->left, evbuffer_get_length(in) - skipped);

    evbuffer_drain(in, skipped);
    NEED(evbuffer_remove_buffer(in, out, size) == (int)size);
    buffer_clear(in);
    range->skip -= skipped;
    range->left -= size;
    return 0;
}
