#include "base/thread.h"

#include <stdio.h>

#include "base/aside.h"

static void *run(void *context)
{
    struct side_thread *side = context;

    if ((side->result = side->work(side->context)) < 0)
        snprintf(side->failure, sizeof(side->failure), "%s", error_message());
    return NULL;
}

int side_thread_start(struct side_thread *side, int (*work)(void *context), void *context)
{
    pthread_attr_t attributes;
    cpu_set_t all, others;
    bool moves = other_cpus(&all, &others);

    side->work = work;
    side->context = context;
    pthread_attr_init(&attributes);
    if (moves)
        pthread_attr_setaffinity_np(&attributes, sizeof(others), &others);
    errno = pthread_create(&side->thread, &attributes, run, side);
    side->started = errno == 0;
    int result = side->started ? 0 : fail_errno("cannot start a thread");
    pthread_attr_destroy(&attributes);
    if (side->started && moves)
        pthread_setaffinity_np(side->thread, sizeof(all), &all);
    return result;
}

int side_thread_join(struct side_thread *side, int own)
{
    if (!side->started)
        return own;
    side->started = false;
    if ((errno = pthread_join(side->thread, NULL)))
        return fail_errno("cannot wait for a thread");
    TRY(own);
    return side->result < 0 ? fail(-side->result, "%s", side->failure) : side->result;
}
