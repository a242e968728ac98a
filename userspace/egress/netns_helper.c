#include "egress/netns_helper.h"

#include <sys/param.h>
#include <unistd.h>

#include "base/text.h"
#include "enforce/tproxy.h"
#include "enforce/veth.h"
#include "ipc/helper.h"

/* Returns how many sockets it has made. */
static int set_up(int network_namespace, int *sockets)
{
    TRY(tproxy_enter(network_namespace));
    /* The sandbox's first process may not have brought loopback up yet. */
    TRY(loopback_up());
    TRY(tproxy_open(true, sockets));
    int result = tproxy_open(false, sockets + TPROXY_SOCKETS);
    return result == -EAFNOSUPPORT ? TPROXY_SOCKETS : result ?: 2 * TPROXY_SOCKETS;
}

int netns_helper_run(int network_namespace, struct message *out)
{
    struct helper child = HELPER_NONE;
    pid_t pid =
        helper_fork((struct helper_setup){.kept = &network_namespace, .kept_count = 1}, &child);

    TRY(pid);
    if (pid == 0) {
        int sockets[2 * TPROXY_SOCKETS], count = set_up(network_namespace, sockets);
        int answered = message_answer(STDIN_FILENO, count, NULL, sockets, MAX(count, 0));

        if (answered < 0 && answered != -EPIPE)
            say("the namespace helper: %s", error_message());
        _exit(0);
    }
    int result = message_await_answer(child.socket, -1, out);
    helper_stop(&child, 0);
    return result < 0 ? fail_within(result, "cannot give the sandbox a network") : 0;
}
