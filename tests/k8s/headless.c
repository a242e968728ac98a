/* Usage: headless PROGRAM... Runs it as a child, in a process whose first thread has exited. */
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void *outlast_child(void *unused)
{
    (void)unused;
    wait(NULL);
    _exit(0);
}

int main(int argc, char **argv)
{
    pthread_t thread;

    if (argc < 2)
        return 2;
    if (fork() == 0)
        return execvp(argv[1], argv + 1);
    if (pthread_create(&thread, NULL, outlast_child, NULL) != 0)
        return 1;
    return (int)syscall(SYS_exit, 0);
}
