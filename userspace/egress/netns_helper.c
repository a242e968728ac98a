#include "egress/netns_helper.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "enforce/tproxy.h"
#include "enforce/veth.h"
#include "ipc/helper.h"
#include "ipc/message.h"

#define PATIENCE_MILLISECONDS 60000

static int set_up(int network_namespace, int gateway)
{
    TRY(tproxy_enter(network_namespace));
    /* The sandbox's first process may not have brought loopback up yet. */
    TRY(loopback_up());
    for (int ipv4 = 1; ipv4 >= 0; ipv4--) {
        SCOPED_MESSAGE answer = {0};
        int sockets[TPROXY_SOCKETS];
        int result = tproxy_open(ipv4, sockets);

        if (result == -EAFNOSUPPORT && !ipv4)
            break;
        TRY(result);
        TRY(message_send(gateway, json_pack("{ss}", "op", "listen"), sockets, TPROXY_SOCKETS));
        TRY(message_await_answer(gateway, PATIENCE_MILLISECONDS, &answer));
    }
    return 0;
}

int netns_helper_run(int network_namespace, int gateway)
{
    struct helper child = HELPER_NONE;
    SCOPED_MESSAGE answer = {0};
    pid_t pid = helper_fork(
        (struct helper_setup){.kept = (int[]){network_namespace, gateway}, .kept_count = 2},
        &child);

    TRY(pid);
    if (pid == 0) {
        int answered =
            message_answer(STDIN_FILENO, set_up(network_namespace, gateway), NULL, NULL, 0);

        if (answered < 0 && answered != -EPIPE)
            say("the namespace helper: %s", error_message());
        _exit(0);
    }
    int result = message_await_answer(child.socket, -1, &answer);
    helper_stop(&child, 0);
    return result < 0 ? fail_within(result, "cannot give the sandbox a network") : 0;
}
