/*
 * Times commands from start to exit, taking turns so that all meet the same conditions.
 *
 *     start_time ROUNDS COMMAND... ';' [COMMAND... ';']...
 *
 * A line gives the command's number and its milliseconds. A first round only warms the caches.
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

/* The kernel tears namespaces down after a process has gone; this keeps that off the next one. */
#define SETTLE_MICROSECONDS 30000

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

static double time_once(char **command, const posix_spawn_file_actions_t *quiet)
{
    int status = -1;
    pid_t pid;

    usleep(SETTLE_MICROSECONDS);
    double start = now();
    if (*command && posix_spawnp(&pid, *command, quiet, NULL, command, environ) == 0)
        waitpid(pid, &status, 0);
    if (status != 0) {
        fprintf(stderr, "%s failed\n", *command ? *command : "an empty command");
        exit(1);
    }
    return now() - start;
}

int main(int argc, char **argv)
{
    long rounds = argc > 2 ? strtol(argv[1], NULL, 10) : 0;
    char **commands[CONTENDERS_MAX];
    posix_spawn_file_actions_t quiet;
    int count = 0;

    for (int at = 2; at < argc && count < CONTENDERS_MAX; at++) {
        commands[count++] = &argv[at];
        while (argv[at] && strcmp(argv[at], ";") != 0)
            at++;
        argv[at] = NULL;
    }
    posix_spawn_file_actions_init(&quiet);
    posix_spawn_file_actions_addopen(&quiet, 0, "/dev/null", O_RDWR, 0);
    posix_spawn_file_actions_adddup2(&quiet, 0, 1);
    posix_spawn_file_actions_adddup2(&quiet, 0, 2);
    for (long round = -1; round < rounds; round++) {
        for (int i = 0; i < count; i++) {
            double taken = time_once(commands[i], &quiet);

            if (round >= 0)
                printf("%d %.3f\n", i, taken);
        }
    }
    return rounds < 1;
}
