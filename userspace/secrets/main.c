/*
 * bailey-secrets: started by a supervisor, as the policy's owner, with a socket for its standard
 * input. It gets one message with the sources and a socket to the gateway, and sends the values
 * there, so the supervisor holds none but those that a caller lent. With leases or logins it stays
 * until the supervisor's socket closes, which it does however the supervisor ends.
 */
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "gateway/proxy.h"
#include "ipc/message.h"
#include "secrets/keeper.h"
#include "secrets/lease.h"
#include "secrets/source.h"

struct holdings {
    struct vault vault;
    logins logins;
    struct proxy *proxy;
    int gateway;
};

static int add_login(struct holdings *held, const json_t *secret, struct login login,
                     const char **value)
{
    struct arena *arena = held->vault.arena;

    NEED(login.name = arena_strdup(arena, json_member(secret, "name") ?: ""));
    NEED(login.placeholder = arena_strdup(arena, json_member(secret, "placeholder") ?: ""));
    TRY(VEC_PUSH(arena, &held->logins, login));
    struct login *added = &held->logins.at[held->logins.count - 1];
    TRY(keeper_start(arena, added));
    *value = added->value;
    return 0;
}

static int take_lent(struct arena *arena, const json_t *secret, const char **value)
{
    const char *lent = json_member(secret, "value");

    if (!lent)
        return fail(ENOENT,
                    "no value was lent for it; a lent value serves one sandbox, and no fork");
    return source_check_value(arena, blob_of(lent), value);
}

static int fetch_one(struct holdings *held, const json_t *secret, json_t *values)
{
    struct secret_source source;
    const char *value = NULL;

    TRY(secret_source_parse(held->vault.arena, json_member(secret, "from") ?: "", &source));
    struct login login = {
        .place = json_array_size(values), .source = source.login, .proxy = held->proxy};
    TRY(source.kind == SOURCE_LOGIN  ? add_login(held, secret, login, &value)
        : source.kind == SOURCE_LENT ? take_lent(held->vault.arena, secret, &value)
                                     : source_fetch(&held->vault, &source, &value));
    if (json_array_append_new(values, value ? json_string(value) : json_null()) < 0)
        return fail(EILSEQ, "its value is not UTF-8");
    return 0;
}

static int deliver(struct holdings *held, struct message *request)
{
    const char *home = json_member(request->json, "home");
    const char *proxy = json_member(request->json, "proxy");
    json_auto_t *values = json_array();

    NEED(values);
    if (request->fd_count != 1)
        return fail(EBADMSG, "there is no socket to the gateway");
    if (proxy)
        TRY(proxy_parse(held->vault.arena, proxy, json_member(request->json, "no_proxy"),
                        &held->proxy));
    JSON_EACH (secret, json_object_get(request->json, "secrets")) {
        int result = fetch_one(held, secret, values);

        if (result < 0)
            return fail_within(result, "secret %s", json_member(secret, "name"));
    }
    TRY(keeper_warn_if_none(held->vault.arena, &held->logins));
    if (home && held->logins.count)
        TRY(stand_ins_write(home, &held->logins));
    TRY(message_send(request->fds[0], json_pack("{sO}", "values", values), NULL, 0));
    held->gateway = fd_take(&request->fds[0]);
    return 0;
}

/* Returns whether there is a login to look at again. */
static bool tend_logins(struct holdings *held)
{
    bool any = false;

    VEC_EACH (login, &held->logins) {
        any |= keeper_watches(login);
        if (!keeper_tend(held->vault.arena, login))
            continue;
        int result = message_send(
            held->gateway,
            json_pack("{sI ss}", "secret", (json_int_t)login->place, "value", login->value), NULL,
            0);
        if (result < 0 && result != -EPIPE)
            say("the gateway did not get a new token for %s: %s", login->name, error_message());
    }
    return any;
}

/* Does what is due, and waits for the next. Returns false when there is no more to do. */
static bool keep(struct holdings *held)
{
    struct pollfd supervisor = {.fd = STDIN_FILENO, .events = POLLIN};
    bool watches = tend_logins(held);
    int rest = leases_renew(&held->vault);

    if (watches && (rest < 0 || rest > KEEPER_MILLISECONDS))
        rest = KEEPER_MILLISECONDS;
    return (watches || leases_exist(&held->vault)) && poll(&supervisor, 1, rest) <= 0;
}

static int serve(struct holdings *held)
{
    SCOPED_MESSAGE request = {0};
    int result = isatty(STDIN_FILENO) ? -ENOTSOCK : message_await(STDIN_FILENO, -1, &request);

    /* With -EPIPE the supervisor has given up before it needed a secret. */
    if (result == -ENOTSOCK)
        say("bailey starts this program itself; see bailey run --help");
    else if (result < 0 && result != -EPIPE)
        say("the secret helper: %s", error_message());
    TRY(result);
    result = deliver(held, &request);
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
    static struct holdings held = {.vault.arena = &arena};

    if (prctl(PR_SET_DUMPABLE, 0) < 0) {
        say("the secret helper cannot protect itself: %s", strerror(errno));
        return 1;
    }
    /* A signal for the whole job must not keep a lease from being revoked. */
    ARRAY_EACH (stop, stops)
        signal(*stop, SIG_IGN);
    int result = serve(&held);
    /* Until now a command could ask at the terminal. From now on Ctrl-Z must not stop renewal. */
    setpgid(0, 0);
    while (result == 0 && keep(&held))
        continue;
    return leases_revoke(&held.vault) < 0;
}
