#include "init/freezer.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"

/* A parent in vfork() never stops, so the wait has an end. */
#define TRIES 1000
#define TRY_MICROSECONDS 2000

struct process_set {
    pid_t *at;
    size_t count;
};

/* The letter that /proc has for the task in that folder. One that has gone is a zombie. */
static int state_of(int folder, const char *name)
{
    char path[64], text[128];

    snprintf(path, sizeof(path), "%.32s/stat", name);
    const char *end = file_read(folder, path, text, sizeof(text)) < 0 ? NULL : strrchr(text, ')');
    return end && end[1] ? end[2] : 'Z';
}

static bool stands_still(pid_t pid)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/task", pid);
    SCOPED_DIR *threads = opendir(path);
    for (const struct dirent *entry; threads && (entry = dir_next(threads));)
        if (!strchr("TtZX", state_of(dirfd(threads), entry->d_name)))
            return false;
    return true;
}

/* Lists the processes, oldest first: all of them, or only those that are `stopped`. */
static struct process_set list(bool stopped)
{
    SCOPED_DIR *listing = opendir("/proc");
    struct process_set set = {0};

    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10), *more;

        if (pid > 1 && (state_of(dirfd(listing), entry->d_name) == 'T' || !stopped) &&
            (more = realloc(set.at, (set.count + 1) * sizeof(pid))))
            (set.at = more)[set.count++] = pid;
    }
    return set;
}

static bool has(struct process_set set, pid_t pid)
{
    while (set.count && set.at[set.count - 1] != pid)
        set.count--;
    return set.count;
}

/* Children go on before their parents, so that no shell finds a job stopped. */
void freeze_while_open(int token)
{
    struct process_set stopped = list(true);
    char byte = 0;

    kill(-1, SIGSTOP);
    struct process_set all = list(false);
    for (size_t next = 0, tries = 0; next < all.count && tries < TRIES;)
        if (stands_still(all.at[next]))
            next++;
        else
            tries++, usleep(TRY_MICROSECONDS);
    if (write(token, &byte, 1) == 1)
        while (read(token, &byte, 1) < 0 && errno == EINTR)
            continue;
    for (size_t i = all.count; i-- > 0;)
        if (!has(stopped, all.at[i]))
            kill(all.at[i], SIGCONT);
    /* That reaches what could not be listed. */
    if (!stopped.count)
        kill(-1, SIGCONT);
    free(stopped.at);
    free(all.at);
}
