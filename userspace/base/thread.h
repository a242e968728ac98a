/* Work that is done on another CPU meanwhile, and whose failure is then the caller's. */
#pragma once

#include <pthread.h>

#include "base/error.h"

struct side_thread {
    int (*work)(void *context);
    void *context;
    pthread_t thread;
    bool started;
    int result;
    char failure[ERROR_MESSAGE_SIZE];
};

int side_thread_start(struct side_thread *side, int (*work)(void *context), void *context);

/* Waits for it, if it was started. Returns `own` if that is a failure, and else the work's result.
 */
int side_thread_join(struct side_thread *side, int own);
