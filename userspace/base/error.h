/*
 * A function that can fail returns a negative errno and leaves a sentence for the user here.
 * Callers add context on the way up, and only the top of a program prints it.
 */
#pragma once

#include <errno.h>

#include "base/macros.h"

/* Room for two paths of PATH_MAX and the words around them. */
#define ERROR_MESSAGE_SIZE 9216

#define ERRNO_MAX 4095

void error_set(int cause, const char *format, ...) PRINTF(2, 3);
void error_prefix(const char *format, ...) PRINTF(1, 2);

/* The latest failure of this thread. It may quote untrusted text, so escape it when shown. */
const char *error_message(void);

static inline int negative_errno(void)
{
    int code = -errno;
    return code < 0 ? code : -EIO;
}

/* Fails with `code` (a positive errno) and a complete sentence. */
#define fail(code, ...) (error_set(0, __VA_ARGS__), -(code))

/* Fails with errno, whose description follows the sentence. errno is left as it was. */
#define fail_errno(...) (error_set(errno, __VA_ARGS__), negative_errno())

/* Passes on the failure `result`, with "CONTEXT: " before its sentence. */
#define fail_within(result, ...)                                                                   \
    ({                                                                                             \
        int within_ = (result);                                                                    \
        error_prefix(__VA_ARGS__);                                                                 \
        within_;                                                                                   \
    })

/* Returns from the calling function if `call` failed. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        int tried_ = (call);                                                                       \
        if (tried_ < 0)                                                                            \
            return tried_;                                                                         \
    } while (0)

void error_out_of_memory(void);

/* Returns from the calling function if an allocation gave null. */
#define NEED(pointer)                                                                              \
    do {                                                                                           \
        if (!(pointer))                                                                            \
            return error_out_of_memory(), -ENOMEM;                                                 \
    } while (0)
