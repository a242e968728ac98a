#include "cli/target.h"

#include <sys/socket.h>

#include "base/text.h"
#include "daemon/frontend_program.h"
#include "enforce/state.h"
#include "ipc/helper.h"
#include "ipc/protocol.h"
#include "supervisor/control_socket.h"

/* A supervisor that is suspended, as by Ctrl-Z, does not answer. */
#define GREETING_MILLISECONDS 5000
#define GLANCE_MILLISECONDS 1000
#define PATIENCE_MILLISECONDS 60000

void targets_close(targets *list)
{
    VEC_EACH (target, list) {
        fd_close(&target->link);
        json_decref(target->description);
    }
}

static int add_target(struct arena *arena, int folder, const char *id, int patience, targets *out)
{
    SCOPED_FD link = control_socket_connect(folder, id);
    SCOPED_MESSAGE greeting = {0};

    TRY(link);
    int result = message_await_answer(link, patience, &greeting);
    if (result < 0)
        return fail_within(result, "sandbox %s", id);
    TRY(VEC_PUSH(arena, out, (struct own_sandbox){link, greeting.json}));
    json_object_del(TAKE(greeting.json), "protocol");
    fd_take(&link);
    return 0;
}

static int find(struct arena *arena, const struct caller *caller, const char *prefix, bool glances,
                targets *out)
{
    struct state state;

    TRY(state_open(arena, caller, &state));
    SCOPED_FD folder = state.fd;
    SCOPED_DIR *dir = dir_open(folder, CONTROL_FOLDER);
    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        int result = text_after(entry->d_name, prefix)
                         ? add_target(arena, dirfd(dir), entry->d_name,
                                      glances ? GLANCE_MILLISECONDS : GREETING_MILLISECONDS, out)
                         : 0;

        if (result == 0 || glances || result == -ESRCH || result == -EPIPE)
            continue;
        if (*prefix)
            return result;
        say("%s", error_message());
    }
    return *prefix && out->count > 1 ? fail(EINVAL, "more than one sandbox starts with %s", prefix)
                                     : 0;
}

int targets_find(struct arena *arena, const struct caller *caller, const char *prefix, targets *out)
{
    return find(arena, caller, prefix, false, out);
}

int targets_glance(struct arena *arena, const struct caller *caller, targets *out)
{
    return find(arena, caller, "", true, out);
}

int target_open(const struct own_sandbox *target, const struct caller *caller,
                struct client *client)
{
    SCOPED(helper_close) struct helper frontend = HELPER_NONE;
    SCOPED_FD program = frontend_program_open();
    int ends[2];

    TRY(program);
    TRY(helper_run(program, HELPER_CONFINED, caller, (struct helper_setup){.name = FRONTEND_API},
                   &frontend));
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return fail_errno("cannot make a socket pair");
    SCOPED_FD ours = ends[0];
    SCOPED_FD theirs = ends[1];
    TRY(message_send(frontend.socket, json_pack("{si}", "patience", PATIENCE_MILLISECONDS),
                     (int[]){theirs, target->link}, 2));
    return client_adopt(client, fd_take(&ours));
}

int target_reach_agent(struct client *client)
{
    int result = client_open(client);

    if (result != -ENOTCONN && result != -EACCES)
        return result;
    client_close(client);
    return 0;
}

int target_reach(const char *prefix, const struct caller *caller, struct client *client)
{
    SCOPED_ARENA arena = {0};
    SCOPED(targets_close) targets own = {0};

    if (*prefix)
        TRY(targets_find(&arena, caller, prefix, &own));
    if (own.count)
        return target_open(own.at, caller, client) ?: 1;
    int result = client_open(client);
    if (result == -ENOTCONN || result == -EACCES)
        return fail_within(result, "no sandbox %s of yours is running; bailey ps lists them",
                           prefix);
    return result;
}
