#include "ipc/frontends.h"

#include <event2/util.h>
#include <netinet/in.h>
#include <unistd.h>

#include "base/text.h"
#include "daemon/manager.h"
#include "ipc/helper.h"
#include "sandbox/oom.h"

int frontend_start(int program, const struct caller *caller, const char *role,
                   const struct cgroup *cgroup)
{
    int link = -1;
    pid_t pid = manager_fork_into(cgroup, role, program, &link, NULL);

    if (pid > 0 && cgroup)
        oom_kill_first(pid);
    if (pid != 0)
        return pid < 0 ? pid : link;
    if (setsid() >= 0 && chdir("/") == 0 && helper_drop_privilege(HELPER_CONFINED, caller) == 0)
        execveat(program, "", (char *[]){(char *)role, NULL}, (char *[]){NULL}, AT_EMPTY_PATH);
    say("cannot start %s: %s", role, strerror(errno));
    _exit(1);
}

int frontend_listen_web(const char *text)
{
    struct sockaddr_storage address = {0};
    int size = sizeof(address);

    if (evutil_parse_sockaddr_port(text, (struct sockaddr *)&address, &size) < 0 ||
        ((struct sockaddr_in *)&address)->sin_port == 0)
        return fail(EINVAL, "--metrics: '%s' is not like 127.0.0.1:9464, [::1]:9464 or off", text);
    SCOPED_FD fd = socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0)
        return fail_errno("cannot make a socket for %s", text);
    /* The frontend of a manager that has just ended may have the port for a moment longer. */
    for (int try = 0; bind(fd, (struct sockaddr *)&address, size) < 0; try++) {
        if (errno != EADDRINUSE || try == 100)
            return fail_errno("--metrics: cannot listen at %s", text);
        usleep(10000);
    }
    return listen(fd, SOMAXCONN) < 0 ? fail_errno("cannot listen at %s", text) : fd_take(&fd);
}
