/*
 * Times commands from start to exit, taking turns so that all meet the same conditions.
 *
 *     start_time ROUNDS NAME COMMAND... [';' NAME COMMAND...]...
 *
 * The first command is the one that the others are compared with.
 */
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CONTENDERS_MAX 16
#define ROUNDS_MAX 5000
#define WARM_UP 10

/* The kernel tears namespaces down after a process has gone; this keeps that off the next one. */
#define SETTLE_MICROSECONDS 20000

static struct contender {
    const char *name;
    char **command;
    double times[ROUNDS_MAX];
} contenders[CONTENDERS_MAX];

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

static double time_once(const struct contender *contender, const posix_spawn_file_actions_t *quiet)
{
    int status = -1;
    pid_t pid;

    usleep(SETTLE_MICROSECONDS);
    double start = now();
    if (*contender->command &&
        posix_spawnp(&pid, *contender->command, quiet, NULL, contender->command, environ) == 0)
        waitpid(pid, &status, 0);
    if (status != 0) {
        fprintf(stderr, "%s failed\n", contender->name);
        exit(1);
    }
    return now() - start;
}

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

int main(int argc, char **argv)
{
    long rounds = argc > 3 ? strtol(argv[1], NULL, 10) : 0;
    posix_spawn_file_actions_t quiet;
    int count = 0;

    if (rounds < 1 || rounds > ROUNDS_MAX)
        return 2;
    for (int at = 2; at + 1 < argc && count < CONTENDERS_MAX; at++, count++) {
        contenders[count].name = argv[at];
        contenders[count].command = &argv[at + 1];
        while (argv[at] && strcmp(argv[at], ";") != 0)
            at++;
        argv[at] = NULL;
    }
    posix_spawn_file_actions_init(&quiet);
    posix_spawn_file_actions_addopen(&quiet, 0, "/dev/null", O_RDWR, 0);
    posix_spawn_file_actions_adddup2(&quiet, 0, 1);
    posix_spawn_file_actions_adddup2(&quiet, 0, 2);
    for (long round = -WARM_UP; round < rounds; round++)
        for (int i = 0; i < count; i++)
            contenders[i].times[round < 0 ? 0 : round] = time_once(&contenders[i], &quiet);

    printf("%-32s %10s %10s %8s\n", "", "median ms", "p99 ms", "ratio");
    for (int i = 0; i < count; i++) {
        double *times = contenders[i].times;

        qsort(times, rounds, sizeof(*times), compare);
        printf("%-32s %10.2f %10.2f %8.2f\n", contenders[i].name, times[rounds / 2],
               times[rounds * 99 / 100], times[rounds / 2] / contenders[0].times[rounds / 2]);
    }
    return 0;
}
