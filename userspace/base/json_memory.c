/*
 * jansson must never see an allocation fail. It then drops bytes from what it reads, or a key from
 * what it writes, and reports success, which could change a rule on its way between processes. So
 * it gets a reserve, and when that is gone the process ends, as it would if it were killed.
 */
#include <jansson.h>
#include <stdlib.h>
#include <unistd.h>

#define RESERVE_BYTES 32768
#define LAST_WORDS "bailey: out of memory\n"
#define EXIT_REFUSED 125

static void *reserve;

static void *allocate(size_t size)
{
    void *memory = malloc(size);

    if (memory)
        return memory;
    free(__atomic_exchange_n(&reserve, NULL, __ATOMIC_RELAXED));
    if ((memory = malloc(size)))
        return memory;
    (void)!write(STDERR_FILENO, LAST_WORDS, sizeof(LAST_WORDS) - 1);
    _exit(EXIT_REFUSED);
}

__attribute__((constructor)) static void guard_jansson(void)
{
    reserve = malloc(RESERVE_BYTES);
    json_set_alloc_funcs(allocate, free);
}
