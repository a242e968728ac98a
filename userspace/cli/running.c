#include "cli/running.h"

#include <sys/socket.h>

#include "base/text.h"
#include "supervisor/control_socket.h"

void sessions_close(sessions *list)
{
    VEC_EACH (session, list)
        fd_close(&session->fd);
}

int sessions_connect(struct arena *arena, const struct caller *caller, const char *prefix,
                     sessions *out)
{
    struct state state;

    TRY(state_open(arena, caller, &state));
    SCOPED_FD folder = state.fd;
    SCOPED_DIR *dir = dir_open(folder, CONSOLE_FOLDER);
    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        if (!text_after(entry->d_name, prefix))
            continue;
        struct control_session session = {.id = arena_strdup(arena, entry->d_name)};

        NEED(session.id);
        if ((session.fd = console_connect(&state, session.id)) == -ESRCH)
            continue;
        TRY(session.fd);
        TRY(VEC_PUSH(arena, out, session));
    }
    if (*prefix && out->count > 1)
        return fail(EINVAL, "more than one sandbox starts with %s", prefix);
    return 0;
}

int running_reach_agent(struct client *client, const char *sought)
{
    int result = client_open(client);

    if (result == 0 || (result != -ENOTCONN && result != -EACCES))
        return result;
    client_close(client);
    if (sought)
        return fail(ESRCH, "no sandbox %s of yours is running; bailey ps lists them", sought);
    return 0;
}

int session_ask(const struct control_session *session, json_t *request, time_t seconds,
                struct parcel *answer)
{
    const struct timeval wait = {.tv_sec = seconds};

    setsockopt(session->fd, SOL_SOCKET, SO_RCVTIMEO, &wait, sizeof(wait));
    int result = parcel_send(session->fd, request, NULL, 0);
    /* One that refuses us hangs up at once, and its answer says why. */
    if (result == 0 || result == -EPIPE)
        result = parcel_await(session->fd, answer);
    return result < 0 ? fail_within(result, "sandbox %s", session->id) : 0;
}
