/* Linked into the sanitized programs with --wrap, so that `faults` can fail their allocations. */
#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "faults.h"

/*
 * The helpers have no environment. The leak checker needs ptrace, which they may not use. A thread
 * that is cancelled leaves its stack marked, which the removal of a signal stack would trip on.
 */
const char *__asan_default_options(void)
{
    return "detect_leaks=0:use_sigaltstack=0:"
           "abort_on_error=1:quarantine_size_mb=2:allocator_may_return_null=1";
}

static bool is_to_fail(void)
{
    static int traced = -1;
    int saved = errno;

    if (traced < 0)
        traced = syscall(SYS_getpid, FAULTS_HELLO) == 0;
    /* A helper's filter may refuse the call, with another error. */
    if (traced && syscall(SYS_getpid, FAULTS_ALLOCATION) < 0 && errno == ENOMEM)
        return true;
    errno = saved;
    return false;
}

/* mk/test.mk finds the functions to wrap by this macro. */
#define WRAP(name) extern __typeof__(name) __real_##name, __wrap_##name

WRAP(malloc);
void *__wrap_malloc(size_t size)
{
    return is_to_fail() ? NULL : __real_malloc(size);
}

WRAP(calloc);
void *__wrap_calloc(size_t count, size_t size)
{
    return is_to_fail() ? NULL : __real_calloc(count, size);
}

WRAP(realloc);
void *__wrap_realloc(void *old, size_t size)
{
    return is_to_fail() ? NULL : __real_realloc(old, size);
}

WRAP(strdup);
char *__wrap_strdup(const char *text)
{
    return is_to_fail() ? NULL : __real_strdup(text);
}

WRAP(strndup);
char *__wrap_strndup(const char *text, size_t size)
{
    return is_to_fail() ? NULL : __real_strndup(text, size);
}

WRAP(vasprintf);
int __wrap_vasprintf(char **out, const char *format, va_list arguments)
{
    return is_to_fail() ? -1 : __real_vasprintf(out, format, arguments);
}

/* Before _exit() it would ask about the signal stack, which the helpers may not. Nothing jumps. */
void __asan_handle_no_return(void);
WRAP(__asan_handle_no_return);
void __wrap___asan_handle_no_return(void)
{
}

/* The sanitizer's own maps are far above any limit that a helper sets on itself. */
WRAP(setrlimit);
int __wrap_setrlimit(__rlimit_resource_t resource, const struct rlimit *limit)
{
    bool is_helper = strncmp(program_invocation_short_name, "bailey-", strlen("bailey-")) == 0 &&
                     strcmp(program_invocation_short_name, "bailey-itself") != 0;

    return is_helper && resource == RLIMIT_DATA ? 0 : __real_setrlimit(resource, limit);
}
