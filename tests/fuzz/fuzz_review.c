/* The files of a pending review, whose names a task chose. What is read must be written back. */
#include "base/path.h"
#include "base/text.h"
#include "review/format.h"

static void check_round_trip(const struct review *review)
{
    struct review again = REVIEW_NONE(review->arena);
    SCOPED_FREE char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);

    again.roots = review->roots;
    if (!stream || format_write_changes(stream, review) < 0 || fclose(stream) != 0 ||
        format_parse(&again, (struct blob){text, size}) < 0 ||
        again.changes.count != review->changes.count)
        abort();
    for (size_t i = 0; i < again.changes.count; i++)
        if (!text_is(again.changes.at[i].path, review->changes.at[i].path))
            abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_ARENA arena = {0};
    struct review review = REVIEW_NONE(&arena);

    if (format_parse(&review, (struct blob){(const char *)data, size}) < 0)
        return 0;
    VEC_EACH (change, &review.changes)
        if (*change->path != '/' || strstr(change->path, "/../") ||
            (change->after.mode & (S_ISUID | S_ISGID)) ||
            (S_ISREG(change->after.mode) && strchr(change->after.content, '/')))
            abort();
    check_round_trip(&review);
    /* Patterns have a target of their own, and are slow to compile. */
    VEC_EACH (restriction, &review.restrictions)
        restriction->pattern = "";
    review_judge(&review);
    return 0;
}
