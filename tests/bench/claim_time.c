/*
 * Times /bin/true from a warm pool, beside a bare process and a cold `bailey run`, taking turns.
 *
 *     claim_time ROUNDS BAILEY SUBSTRATE
 *     claim_time ROUNDS --rate SUBSTRATE PEER...
 *
 * The agent at BAILEY_SOCKET has a policy of the substrate's name. A claim is timed from the
 * sending of Run, on an open connection, to its answer. A line gives the way and its milliseconds.
 *
 * With --rate it runs one task after another, and then the peer in the same manner. A line gives
 * 0 for the first or 1 for the second, and the tasks a second.
 */
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "api/client.h"
#include "base/clock.h"
#include "base/text.h"
#include "ipc/message.h"

#define WARM_UP 3
#define BURST_MICROSECONDS 3000000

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

    if (posix_spawnp(&pid, *command, NULL, NULL, command, environ) == 0)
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

static int measure(struct client *client, long rounds, char *bailey, char *substrate)
{
    char *cold[] = {bailey, "run", "--substrate", substrate, "--", "/bin/true", NULL};
    uint64_t cold_time = 200000;

    for (long round = -WARM_UP; round < rounds; round++) {
        for (enum way way = 0; way < WAYS; way++) {
            /* The pool refills, and the kernel takes the last sandbox down. */
            usleep(20000 + (way == COLD ? 2 * cold_time : 0));
            uint64_t start = clock_microseconds();
            TRY(way == WARM ? claim(client, substrate)
                            : spawn_and_wait(way == COLD ? cold : cold + 5));
            uint64_t taken = clock_microseconds() - start;
            if (round >= 0)
                printf("%d %.3f\n", way, (double)taken / 1e3);
            cold_time = way == COLD ? taken : cold_time;
        }
    }
    return 0;
}

/* The first half of a burst is left out, since it empties the pool. */
static int measure_rate(struct client *client, long rounds, const char *policy, char *const *peer)
{
    for (long turn = 0; turn < 2 * rounds; turn++) {
        uint64_t now = clock_microseconds(), from = now + BURST_MICROSECONDS / 2;
        long count = 0;

        for (uint64_t end = now + BURST_MICROSECONDS; now < end; now = clock_microseconds()) {
            TRY(turn % 2 ? spawn_and_wait(peer) : claim(client, policy));
            count += now >= from;
        }
        printf("%ld %.1f\n", turn % 2, (double)count * 1e6 / (double)(now - from));
        sleep(1);
    }
    return 0;
}

int main(int argc, char **argv)
{
    long rounds = argc > 3 ? strtol(argv[1], NULL, 10) : 0;
    SCOPED_CLIENT(client);

    if (rounds < 1)
        return 2;
    int result = client_open(&client);
    if (result == 0)
        result = text_is(argv[2], "--rate") ? measure_rate(&client, rounds, argv[3], argv + 4)
                                            : measure(&client, rounds, argv[2], argv[3]);
    if (result < 0)
        say("%s", error_message());
    return result < 0;
}
