#include "init/oom_score.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/fd.h"

#define OOM_SCORE_MAX 1000
#define OOM_SCORE_STEP 25 /* thousandths of the limit, which must outweigh the init's 50 pages */

static int file = -1;
static long usual;

void oom_score_open(void)
{
    file = open("/proc/self/oom_score_adj", O_RDWR | O_CLOEXEC);
}

void oom_score_close(void)
{
    fd_close(&file);
}

static void set(long score)
{
    char text[24];

    if (pwrite(file, text, snprintf(text, sizeof(text), "%ld", score), 0) < 0)
        oom_score_close();
}

/* The supervisor may have changed the score since the last time. */
void oom_score_raise(void)
{
    char text[24] = "";

    if (pread(file, text, sizeof(text) - 1, 0) <= 0)
        return oom_score_close();
    usual = strtol(text, NULL, 10);
    set(MIN(usual + OOM_SCORE_STEP, OOM_SCORE_MAX));
}

void oom_score_restore(void)
{
    set(usual);
}
