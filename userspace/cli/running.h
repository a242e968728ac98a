/* Reaching a sandbox that is running, under a `bailey run` of the caller's or under the agent. */
#pragma once

#include "cli/remote.h"
#include "ipc/parcel.h"

/* A supervisor that is suspended, as by Ctrl-Z, does not answer. */
#define QUERY_SECONDS 5

/* A connection to the console of a `bailey run`. */
struct control_session {
    const char *id;
    int fd;
    /* For `bailey events`. */
    char *unread;
    size_t size, recent_left;
    bool saw_teardown;
};

typedef VEC(struct control_session) sessions;

/* Connects to the caller's sandboxes whose ids start with `prefix`. */
int sessions_connect(struct arena *arena, const struct caller *caller, const char *prefix,
                     sessions *out);
void sessions_close(sessions *list);

/* Takes over `request`. */
int session_ask(const struct control_session *session, json_t *request, time_t seconds,
                struct parcel *answer);

/* Leaves the client closed where there is no agent, unless a sandbox is sought there. */
int running_reach_agent(struct client *client, const char *sought);
