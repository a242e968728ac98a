/*
 * Times /bin/true from a warm pool, beside a bare process and a cold `bailey run`, taking turns.
 *
 *     claim_time ROUNDS BAILEY SUBSTRATE...
 *
 * The agent at BAILEY_SOCKET has a policy of each substrate's name. A claim is timed from the
 * sending of Run, on an open connection, to its answer.
 */
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "api/client.h"
#include "base/clock.h"
#include "base/packet.h"
#include "base/text.h"

#define ROUNDS_MAX 2000
#define WARM_UP 3

enum way {
    BARE,
    WARM,
    COLD,
    WAYS,
};

static int spawn_and_wait(char *const *command)
{
    int status = -1;
    pid_t pid;

    if (posix_spawn(&pid, *command, NULL, NULL, command, environ) == 0)
        waitpid(pid, &status, 0);
    return status == 0 ? 0 : fail(EIO, "%s failed", *command);
}

static int claim(struct client *client, const char *policy)
{
    json_auto_t *answer = NULL;

    TRY(client_request(
        client, "Run",
        json_pack("{s{ss} s{s[s]}}", "policy", "name", policy, "command", "argv", "/bin/true")));
    TRY(client_reply(client, &answer));
    const json_t *result = json_object_get(answer, "result");
    return json_count(result, "exit_code") == 0 ? 0 : fail(EIO, "/bin/true failed");
}

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

static int measure(struct client *client, long rounds, char *bailey, char *substrate)
{
    char *cold[] = {bailey, "run", "--substrate", substrate, "--", "/bin/true", NULL};
    static double times[WAYS][ROUNDS_MAX];
    uint64_t cold_time = 200000;

    for (long round = -WARM_UP; round < rounds; round++) {
        for (enum way way = 0; way < WAYS; way++) {
            /* The pool refills, and the kernel takes the last sandbox down. */
            usleep(20000 + (way == COLD ? 2 * cold_time : 0));
            uint64_t start = clock_microseconds();
            TRY(way == WARM ? claim(client, substrate)
                            : spawn_and_wait(way == COLD ? cold : cold + 5));
            uint64_t taken = clock_microseconds() - start;
            times[way][round < 0 ? 0 : round] = (double)taken / 1e3;
            cold_time = way == COLD ? taken : cold_time;
        }
    }
    for (enum way way = 0; way < WAYS; way++)
        qsort(times[way], rounds, sizeof(double), compare);
    double bare = times[BARE][rounds / 2], warm = times[WARM][rounds / 2];
    printf("%-10s %8.2f %8.2f %8.2f %8.2f %10.2f %10.2f\n", substrate, bare, warm,
           times[WARM][rounds * 99 / 100], times[COLD][rounds / 2], warm / bare,
           warm / times[COLD][rounds / 2]);
    return 0;
}

int main(int argc, char **argv)
{
    long rounds = argc > 3 ? strtol(argv[1], NULL, 10) : 0;
    SCOPED_CLIENT(client);

    if (rounds < 1 || rounds > ROUNDS_MAX)
        return 2;
    int result = client_open(&client);
    printf("%-10s %8s %8s %8s %8s %10s %10s\n", "", "bare ms", "warm ms", "warm p99", "cold ms",
           "warm/bare", "warm/cold");
    for (int at = 3; at < argc && result == 0; at++)
        result = measure(&client, rounds, argv[2], argv[at]);
    if (result < 0)
        say("%s", error_message());
    return result < 0;
}
