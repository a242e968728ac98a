/*
 * bailey-secrets: started by a supervisor, as the policy's owner, with a socket for its standard
 * input. It gets one message with the sources and a socket to the gateway, and sends the values
 * there, so the supervisor never holds them. With leases it stays until the supervisor's socket
 * closes, which it does however the supervisor ends.
 */
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/text.h"
#include "ipc/message.h"
#include "secrets/lease.h"
#include "secrets/source.h"

static int fetch_one(struct vault *vault, const json_t *secret, json_t *values)
{
    const char *from = json_member(secret, "from"), *value = NULL;

    TRY(source_fetch(vault, from ?: "", &value));
    if (json_array_append_new(values, json_string(value)) < 0)
        return fail(EILSEQ, "its value is not UTF-8");
    return 0;
}

static int deliver(struct vault *vault, const struct message *request)
{
    json_auto_t *values = json_array();

    NEED(values);
    if (request->fd_count != 1)
        return fail(EBADMSG, "there is no socket to the gateway");
    JSON_EACH (secret, json_object_get(request->json, "secrets")) {
        int result = fetch_one(vault, secret, values);

        if (result < 0)
            return fail_within(result, "secret %s", json_member(secret, "name"));
    }
    return message_send(request->fds[0], json_pack("{sO}", "values", values), NULL, 0);
}

static int serve(struct vault *vault)
{
    SCOPED_MESSAGE request = {0};
    int result = isatty(STDIN_FILENO) ? -ENOTSOCK : message_await(STDIN_FILENO, -1, &request);

    /* With -EPIPE the supervisor has given up before it needed a secret. */
    if (result == -ENOTSOCK)
        say("bailey starts this program itself; see bailey run --help");
    else if (result < 0 && result != -EPIPE)
        say("the secret helper: %s", error_message());
    TRY(result);
    result = deliver(vault, &request);
    /* The gateway, which waits for the values, passes the cause of a failure on. */
    if (result < 0 && request.fd_count > 0 &&
        message_answer(request.fds[0], result, NULL, NULL, 0) < 0 && result != -EPIPE)
        say("the secret helper: %s", strerror(-result));
    return result;
}

int main(void)
{
    static const int stops[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE, SIGTTOU};
    static struct arena arena;
    static struct vault vault = {.arena = &arena};
    struct pollfd supervisor = {.fd = STDIN_FILENO, .events = POLLIN};

    if (prctl(PR_SET_DUMPABLE, 0) < 0) {
        say("the secret helper cannot protect itself: %s", strerror(errno));
        return 1;
    }
    /* A signal for the whole job must not keep a lease from being revoked. */
    ARRAY_EACH (stop, stops)
        signal(*stop, SIG_IGN);
    int result = serve(&vault);
    /* Until now a command could ask at the terminal. From now on Ctrl-Z must not stop renewal. */
    setpgid(0, 0);
    while (result == 0 && leases_exist(&vault) && !supervisor.revents)
        poll(&supervisor, 1, leases_renew(&vault));
    return leases_revoke(&vault) < 0;
}
