#include "base/shortage.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"

static _Thread_local struct {
    unsigned count;
    int error;
    char sentence[512];
} latest;

void shortage_note(int error, const char *sentence)
{
    if (!is_shortage(error))
        return;
    latest.count++;
    latest.error = error;
    *(char *)mempcpy(latest.sentence, sentence, strnlen(sentence, sizeof(latest.sentence) - 1)) =
        '\0';
}

int looked_at(const char *path, int result)
{
    if (result < 0 && is_shortage(errno))
        error_set(errno, "cannot look at %s", path);
    return result;
}

unsigned shortage_count(void)
{
    return latest.count;
}

int shortage_verdict(unsigned count_before, int result)
{
    if (latest.count == count_before || is_shortage(-result))
        return result;
    return fail(latest.error, "%s", latest.sentence);
}
