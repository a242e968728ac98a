#include "../unit.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "gateway/confine.h"

static bool refused(long result, int code)
{
    return result < 0 && errno == code;
}

/* Returns the number of the first check that fails. */
static int check_confined(void)
{
    const bool checks[] = {
        open("/etc/hosts", O_RDONLY) >= 0,
        refused(open("/etc/passwd", O_RDONLY), EACCES),
        refused(open("/dev/null", O_WRONLY), EPERM),
        socket(AF_INET, SOCK_STREAM, 0) >= 0,
        refused(socket(AF_UNIX, SOCK_STREAM, 0), EPERM),
        refused(kill(getpid(), 0), EPERM),
        refused(execl("/bin/false", "false", NULL), EPERM),
        mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED,
        mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED,
    };

    ARRAY_EACH (check, checks)
        if (!*check)
            return (int)(check - checks) + 1;
    return 0;
}

TEST(a_confined_gateway_keeps_only_its_sockets_and_the_hosts_file)
{
    pid_t child = fork();
    int status;

    if (child == 0)
        syscall(SYS_exit_group, confine() < 0 ? 100 : check_confined());
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_confined_gateway_keeps_only_its_sockets_and_the_hosts_file),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
