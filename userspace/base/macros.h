/* Small language helpers that every folder uses. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define ARRAY_EACH(item, array)                                                                    \
    for (__typeof__(&(array)[0]) item = (array); item < (array) + COUNT(array); item++)

#define PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

/* A local that is released when its scope ends. */
#define SCOPED(destructor) __attribute__((cleanup(destructor)))

/* Hands over a scoped pointer, so that leaving the scope does not release it. */
#define TAKE(pointer)                                                                              \
    __extension__({                                                                                \
        __typeof__(pointer) taken_ = (pointer);                                                    \
        (pointer) = NULL;                                                                          \
        taken_;                                                                                    \
    })

#define SWAP(left, right)                                                                          \
    do {                                                                                           \
        __typeof__(left) held_ = (left);                                                           \
        (left) = (right);                                                                          \
        (right) = held_;                                                                           \
    } while (0)

/* Bytes that the build places in the program. A NUL follows them. */
struct blob {
    const char *data;
    size_t size;
};

static inline struct blob blob_of(const char *text)
{
    return (struct blob){text, __builtin_strlen(text)};
}

/* Defines `struct blob NAME(void)`, which gives the content that FILE had at build time. */
#define EMBED(name, file)                                                                          \
    __asm__(".pushsection .rodata\n.balign 16\n" #name "_start:\n.incbin \"" file "\"\n" #name     \
            "_end:\n.byte 0\n.popsection");                                                        \
    extern const char name##_start[] __attribute__((visibility("hidden")));                        \
    extern const char name##_end[] __attribute__((visibility("hidden")));                          \
    static struct blob name(void)                                                                  \
    {                                                                                              \
        return (struct blob){name##_start, (uintptr_t)name##_end - (uintptr_t)name##_start};       \
    }
