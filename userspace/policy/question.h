/* What `policy why` and a policy's tests ask: an operation and its target, as text. */
#pragma once

#include "base/arena.h"

#define QUESTION_FORM "read, write, exec or connect, and then a target; or a method and a URL"

enum question_kind {
    QUESTION_READ,
    QUESTION_WRITE,
    QUESTION_EXEC,
    QUESTION_CONNECT,
};

struct question {
    enum question_kind kind;
    const char *operation;
    const char *target; /* for a request, "METHOD URL" */
};

/* Reads "read ./.env", "connect example.com:443" or "GET https://example.com/". */
int question_parse(const char *text, struct question *out);
