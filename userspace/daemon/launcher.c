#include "daemon/launcher.h"

#include <sched.h>

#include "daemon/sandbox_process.h"

#define PATIENCE_MILLISECONDS 10000

static pid_t fork_sibling(const void *cgroup, int *pidfd)
{
    return cgroup_spawn(cgroup, CLONE_PARENT, pidfd);
}

/*
 * What a frontend holds, and the files that it copies in, count to its caller. Root's stay outside
 * the bounds, so that root can always call.
 */
static int fork_child(const struct manager *manager, const json_t *request, struct helper *out)
{
    SCOPED(caller_cgroups_close) struct caller_cgroups cgroups = CALLER_CGROUPS_NONE;
    SCOPED_ARENA arena = {0};
    const json_t *template = json_object_get(request, "template");
    uid_t account = json_count(request, "account");
    bool is_bounded = template || account != manager->bounds.own_uid;
    struct helper_setup setup = {
        .name = json_member(request, "role"), .place = &cgroups.helpers, .fork_into = fork_sibling};

    if (is_bounded)
        TRY(caller_cgroups_open(&arena, &manager->bounds, account, &cgroups));
    pid_t pid = template
                    ? helper_fork(setup, out)
                    : helper_run(manager->program, HELPER_CONFINED, &manager->caller, setup, out);
    if (pid == 0)
        _exit(sandbox_process_main(manager, &cgroups.sandboxes, template));
    TRY(pid);
    if (is_bounded && !template)
        oom_kill_first(pid);
    return 0;
}

static int serve_one(const struct manager *manager)
{
    SCOPED(helper_close) struct helper child = HELPER_NONE;
    SCOPED_MESSAGE request = {0};
    int result = message_await(STDIN_FILENO, -1, &request);

    if (result == -EPIPE)
        return result;
    result = result ?: fork_child(manager, request.json, &child);
    return message_answer(STDIN_FILENO, result, NULL, (int[]){child.process, child.socket}, 2);
}

int launcher_start(struct manager *manager)
{
    pid_t pid = helper_fork((struct helper_setup){.name = "bailey-launcher",
                                                  .kept = &manager->program,
                                                  .kept_count = 1},
                            &manager->launcher);

    if (pid != 0)
        return pid < 0 ? pid : 0;
    while (serve_one(manager) == 0)
        continue;
    _exit(0);
}

static int send_request(struct manager *manager, json_t *request)
{
    if (manager->launcher.socket < 0)
        TRY(launcher_start(manager));
    int result = message_send(manager->launcher.socket, json_incref(request), NULL, 0);
    if (result == -EPIPE)
        helper_close(&manager->launcher);
    return result;
}

/* Takes over `request`. The manager waits, so it neither reaps nor prunes in the middle. */
static int launch(struct manager *manager, json_t *request, struct helper *out)
{
    json_auto_t *owned = request;
    SCOPED_MESSAGE answer = {0};
    int result = send_request(manager, owned);

    TRY(result == -EPIPE ? send_request(manager, owned) : result);
    result = message_await(manager->launcher.socket, PATIENCE_MILLISECONDS, &answer);
    if (result < 0) {
        /* A late answer would be taken for that of the next request. */
        helper_stop(&manager->launcher, 0);
        return fail_within(result, "the launcher");
    }
    TRY(message_failure(answer.json));
    *out = (struct helper){fd_take(&answer.fds[0]), fd_take(&answer.fds[1])};
    return 0;
}

int launch_supervisor(struct manager *manager, const json_t *template, uid_t account,
                      struct helper *out)
{
    return launch(manager,
                  json_pack("{ss sI sO}", "role", "bailey-super", "account", (json_int_t)account,
                            "template", template),
                  out);
}

int launch_frontend(struct manager *manager, const char *role, uid_t account)
{
    SCOPED(helper_close) struct helper child = HELPER_NONE;

    TRY(launch(manager, json_pack("{ss sI}", "role", role, "account", (json_int_t)account),
               &child));
    return fd_take(&child.socket);
}
