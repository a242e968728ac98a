/*
 * A lookup that fails is mostly taken to mean that nothing is there. One that failed for want of
 * memory or descriptors proves nothing, and could leave a repository unprotected or a limit unset.
 * So each such failure is noted, and the step that it happened in fails whatever it returns.
 */
#pragma once

#include <errno.h>
#include <stdbool.h>

static inline bool is_shortage(int error)
{
    return error == ENOMEM || error == EMFILE || error == ENFILE || error == ENOBUFS ||
           error == EIO;
}

/* fail_errno(), NEED() and the arenas call this. It does nothing for another kind of error. */
void shortage_note(int error, const char *sentence);

/* Passes on the result of a system call on `path`, and notes its failure. */
int looked_at(const char *path, int result);

unsigned shortage_count(void);
int shortage_verdict(unsigned count_before, int result);

#define UNLESS_SHORT(step)                                                                         \
    __extension__({                                                                                \
        unsigned count_before_ = shortage_count();                                                 \
        shortage_verdict(count_before_, (step));                                                   \
    })
