/*
 * Prints what one open and close of a file takes, in nanoseconds, for each of several batches.
 * Under `tests/vm/run --icount` a nanosecond is an instruction.
 *
 *     open_cost FILE [FOLDER]
 *
 * With a folder, it first confines itself by Landlock to reading there.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/landlock.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define BATCHES 100
#define BATCH 50

static void confine(const char *folder)
{
    struct landlock_ruleset_attr handled = {.handled_access_fs =
                                                (LANDLOCK_ACCESS_FS_REFER << 1) - 1};
    struct landlock_path_beneath_attr rule = {LANDLOCK_ACCESS_FS_READ_FILE, open(folder, O_PATH)};
    long ruleset = syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);

    if (syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        syscall(SYS_landlock_restrict_self, ruleset, 0) < 0)
        err(1, "Landlock");
}

static long long now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(int argc, char **argv)
{
    long long taken[BATCHES];

    if (argc < 2)
        return 2;
    if (argc > 2)
        confine(argv[2]);
    for (int batch = 0; batch < BATCHES; batch++) {
        /* What the allocator does depends on how full its slab is, so each batch has one more. */
        if (open(argv[1], O_RDONLY) < 0)
            err(1, "cannot open %s", argv[1]);
        long long start = now();
        for (int i = 0; i < BATCH; i++)
            if (close(open(argv[1], O_RDONLY)) < 0)
                errx(1, "cannot open %s", argv[1]);
        taken[batch] = (now() - start) / BATCH;
    }
    for (int batch = 0; batch < BATCHES; batch++)
        printf("%lld\n", taken[batch]);
    return 0;
}
